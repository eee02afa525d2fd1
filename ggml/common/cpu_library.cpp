#include "common/cpu_library.h"

#include <dlfcn.h>

#include <filesystem>
#include <memory>

#include "common/engine.h"
#include "common/host.h"

namespace tilewise::ggml {

std::optional<CpuLibrary> best_cpu_library(const std::vector<std::string>& paths) {
    using Handle = std::unique_ptr<void, int (*)(void*)>;
    Handle best_handle(nullptr, dlclose);
    std::optional<CpuLibrary> best;
    for (const std::filesystem::path path : paths) {
        const bool is_variant =
            path.filename().string().starts_with("libggml-cpu-") && path.extension() == ".so";
        if (!is_variant && path.filename() != "libggml-cpu.so") continue;
        Handle handle(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose);
        if (!handle || dlsym(handle.get(), "ggml_backend_tilewise_set_batch_hint") != nullptr) continue;
        const auto score_of = reinterpret_cast<int (*)()>(dlsym(handle.get(), "ggml_backend_score"));
        const auto start = reinterpret_cast<Registry* (*)()>(dlsym(handle.get(), "ggml_backend_init"));
        const bool fits = score_of != nullptr ? score_of() > 0 : !is_variant;
        if (start == nullptr || !fits) continue;
        // The file without a variant's name is ggml's last resort.
        const int score = is_variant ? score_of() : 0;
        if (best && score <= best->score) continue;
        best = {score, start};
        best_handle = std::move(handle);
    }
    [[maybe_unused]] void* const kept_loaded = best_handle.release();
    return best;
}

std::string features_of(Registry* cpu) {
    struct Feature {
        const char* name;
        const char* value;
    };
    void* list = host().backend_reg_get_proc_address(cpu, "ggml_backend_get_features");
    require(list != nullptr, "its CPU back end does not say what it was built for");
    std::string names;
    for (const Feature* feature = reinterpret_cast<Feature* (*)(Registry*)>(list)(cpu);
         feature->name != nullptr; ++feature)
        names += text(names.empty() ? "" : " ", feature->name);
    return names;
}

}  // namespace tilewise::ggml
