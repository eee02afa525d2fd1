// Ollama links ggml into its program, and exports none of it, so its list of back ends cannot be asked. Its
// CPU libraries bring a second, shared copy of the same source. That is the one that the plugin calls.

#include "common/dialect.h"

#include "common/cpu_library.h"
#include "common/host.h"
#include "common/wrap.h"

namespace tilewise::ggml {
namespace ollama {
namespace {

Registry* find_cpu() {
    const std::optional<CpuLibrary> library = best_cpu_library(loaded_ggml_libraries());
    if (!library) throw NoCpuYet();
    return library->start();
}

// A runner loads a GPU's library only if it is to use that GPU.
bool has_gpu() {
    return std::ranges::any_of(loaded_ggml_libraries(), [](const std::string& path) {
        return path.ends_with("-cuda.so") || path.ends_with("-hip.so") || path.ends_with("-vulkan.so");
    });
}

Status compute(Backend* backend, Graph* split, int batch_hint) {
    return compute_with_guest(backend, split, batch_hint, [&](void* original) {
        return reinterpret_cast<decltype(&compute)>(original)(backend, split, batch_hint);
    });
}

}  // namespace
}  // namespace ollama

constinit const Dialect kOllama{
    .host_name = [] { return std::string("Ollama's ggml"); },
    .find_cpu = ollama::find_cpu,
    .has_gpu = ollama::has_gpu,
    // It has no BLAS, and repacks nothing while it uses a GPU.
    .is_wanted_elsewhere = [](const Node&) { return false; },
    .compute_hook = [] { return reinterpret_cast<void*>(ollama::compute); },
};

const Dialect& host_dialect() { return host_has("ggml_backend_sched_set_batch_size") ? kOllama : kLlamaCpp; }

}  // namespace tilewise::ggml
