// Ollama's CPU backend starts new threads for every split. So an accelerator of our own, which splits a step
// at every layer, would lose more in generation than its kernels gain. The plugin offers no device here, and
// instead wraps each CPU backend that Ollama starts.

#include "tables.h"

#include <utility>

#include "executor.h"
#include "ollama/abi.h"
#include "ollama/cpu_device.h"
#include "ollama/guest.h"

namespace tilewise::ggml {
namespace {

// A copy of the CPU backend's table, with the same context, so whatever Ollama sets on it reaches the
// original.
struct Wrapper : Backend {
    explicit Wrapper(Backend* backend) : Backend(*backend), cpu(backend) {}

    Backend* cpu;
    Guest guest;
};

Status compute(Backend* backend, Graph* split, int batch_hint) {
    auto* wrapper = static_cast<Wrapper*>(backend);
    const auto run_on_cpu = [&](Graph* graph) {
        return wrapper->cpu->compute(wrapper->cpu, graph, batch_hint);
    };
    return guarded(Status::failed, [&] { return wrapper->guest.compute(split, batch_hint, run_on_cpu); });
}

void free_backend(Backend* backend) {
    auto* wrapper = static_cast<Wrapper*>(backend);
    wrapper->cpu->free(wrapper->cpu);
    delete wrapper;
}

decltype(Device::start_backend) start_cpu_backend = nullptr;

Backend* start_backend(Device* device, const char* parameters) {
    Backend* cpu = start_cpu_backend(device, parameters);
    if (cpu == nullptr) return nullptr;
    return guarded(cpu, [&]() -> Backend* {
        auto* wrapper = new Wrapper(cpu);
        wrapper->compute = compute;
        wrapper->free = free_backend;
        return wrapper;
    });
}

constinit Registry the_registry{
    .api_version = kApiVersion,
    .name = [](Registry*) { return kPluginName; },
    .device_count = [](Registry*) { return size_t{0}; },
    .device = [](Registry*, size_t) -> Device* { return nullptr; },
    .procedure = [](Registry*, const char* name) { return public_procedure(name); },
    .context = nullptr,
};

}  // namespace

// Ollama loads the plugin again for each folder of libraries.
Registry* registry(int /*api_version*/) {
    return guarded<Registry*>(nullptr, [] {
        if (start_cpu_backend == nullptr)
            start_cpu_backend = std::exchange(cpu_device()->start_backend, start_backend);
        return &the_registry;
    });
}

}  // namespace tilewise::ggml
