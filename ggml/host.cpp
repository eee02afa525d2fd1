#include "host.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <set>
#include <vector>

#include "core/error.h"

namespace tilewise::ggml {

std::vector<std::string> loaded_ggml_libraries() {
    std::vector<std::string> paths;
    const auto collect = [](dl_phdr_info* library, size_t /*size*/, void* list) {
        if (std::filesystem::path(library->dlpi_name).filename().string().starts_with("libggml")) {
            static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
        }
        return 0;
    };
    dl_iterate_phdr(collect, &paths);
    return paths;
}

// A host such as Python loads ggml privately, where the default search does not look.
void* host_symbol(const char* name) {
    std::set<void*> found{dlsym(RTLD_DEFAULT, name)};
    if (*found.begin() == nullptr) {
        for (const std::string& path : loaded_ggml_libraries()) {
            if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
                found.insert(dlsym(library, name));
                dlclose(library);
            }
        }
    }
    found.erase(nullptr);
    if (found.empty()) throw UnknownHost(text("its ggml has no function ", name));
    if (found.size() > 1) throw UnknownHost("it has loaded more than one copy of ggml");
    return *found.begin();
}

const Host& host() {
    static const Host host;
    return host;
}

const WeightsApi& weights_api() {
    static const WeightsApi api;
    return api;
}

}  // namespace tilewise::ggml
