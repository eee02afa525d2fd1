#include "common/host.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <set>

#include "common/engine.h"

namespace tilewise::ggml {
namespace {

// A host such as Python loads ggml privately, where the default search does not look.
void* find_symbol(const char* name) {
    if (void* global = dlsym(RTLD_DEFAULT, name)) return global;
    std::set<void*> found;
    for (const std::string& path : loaded_ggml_libraries()) {
        if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
            found.insert(dlsym(library, name));
            dlclose(library);
        }
    }
    found.erase(nullptr);
    require(found.size() <= 1, "it has loaded more than one copy of ggml");
    return found.empty() ? nullptr : *found.begin();
}

}  // namespace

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

std::string library_holding(const void* address) {
    Dl_info found{};
    return dladdr(address, &found) != 0 ? found.dli_fname : "";
}

bool host_has(const char* name) { return find_symbol(name) != nullptr; }

void* host_symbol(const char* name) {
    void* symbol = find_symbol(name);
    if (symbol == nullptr) throw UnknownHost(text("its ggml has no function ", name));
    return symbol;
}

const Host& host() {
    static const Host host;
    return host;
}

}  // namespace tilewise::ggml
