// Ollama's list of devices is inside its program, which exports none of ggml. So this asks the CPU libraries.

#include "ollama/cpu_device.h"

#include <dlfcn.h>

#include <filesystem>

#include "host.h"

namespace tilewise::ggml {

// Of the loaded CPU libraries, the one that suits the processor best, as Ollama chooses.
Device* cpu_device() {
    Registry* (*start_best)() = nullptr;
    int best_score = 0;
    for (const std::string& path : loaded_ggml_libraries()) {
        if (!std::filesystem::path(path).filename().string().starts_with("libggml-cpu")) continue;
        void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if (library == nullptr) continue;
        const auto score_of = reinterpret_cast<int (*)()>(dlsym(library, "ggml_backend_score"));
        const int score = score_of != nullptr ? score_of() : 1;
        if (score <= best_score) continue;
        best_score = score;
        start_best = reinterpret_cast<Registry* (*)()>(dlsym(library, "ggml_backend_init"));
    }
    if (start_best == nullptr) throw UnknownHost("it has loaded no CPU library");
    return host_function<Device*(Registry*, size_t)>("ggml_backend_reg_dev_get")(start_best(), 0);
}

}  // namespace tilewise::ggml
