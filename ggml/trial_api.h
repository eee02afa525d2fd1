// What the probe and the race need of the host, to build and run a graph in a child process.
#pragma once

#include <cstdlib>

#include "host.h"
#include "launch.h"
#include "schedule/settings.h"

namespace tilewise::ggml {

constexpr int32_t kF32 = 0;
constexpr int32_t kF16 = 1;

inline void require(bool condition, const char* complaint) {
    if (!condition) throw UnknownHost(complaint);
}

struct Pool;
struct Scheduler;
struct PoolOptions {
    size_t bytes;
    void* memory;
    bool describe_only;
};

// Public functions only, so that the host's own code walks the plugin's tables.
struct TrialApi : DeviceApi {
    TILEWISE_HOST_FUNCTION(log_set, void(void*, void*));
    TILEWISE_HOST_FUNCTION(backend_reg_dev_get, Device*(Registry*, size_t));
    TILEWISE_HOST_FUNCTION(backend_dev_get_props, void(Device*, DeviceProperties*));
    TILEWISE_HOST_FUNCTION(backend_dev_init, Backend*(Device*, const char*));
    TILEWISE_HOST_FUNCTION(backend_get_device, Device*(Backend*));
    TILEWISE_HOST_FUNCTION(backend_free, void(Backend*));
    TILEWISE_HOST_FUNCTION(backend_alloc_ctx_tensors, void*(Pool*, Backend*));
    TILEWISE_HOST_FUNCTION(backend_tensor_set, void(Node*, const void*, size_t, size_t));
    TILEWISE_HOST_FUNCTION(backend_tensor_get, void(const Node*, void*, size_t, size_t));
    TILEWISE_HOST_FUNCTION(backend_graph_compute, Status(Backend*, Graph*));
    TILEWISE_HOST_FUNCTION(backend_sched_new, Scheduler*(Backend**, BufferType**, int, size_t, bool, bool));
    TILEWISE_HOST_FUNCTION(backend_sched_graph_compute, Status(Scheduler*, Graph*));
    TILEWISE_HOST_FUNCTION(init, Pool*(PoolOptions));
    TILEWISE_HOST_FUNCTION(new_tensor_4d, Node*(Pool*, int32_t, int64_t, int64_t, int64_t, int64_t));
    TILEWISE_HOST_FUNCTION(nelements, int64_t(const Node*));
    TILEWISE_HOST_FUNCTION(flash_attn_ext, Node*(Pool*, Node*, Node*, Node*, Node*, float, float, float));
    TILEWISE_HOST_FUNCTION(flash_attn_ext_add_sinks, void(Node*, Node*));
    TILEWISE_HOST_FUNCTION(new_graph, Graph*(Pool*));
    TILEWISE_HOST_FUNCTION(build_forward_expand, void(Graph*, Node*));

    // Cuts a child off from the settings, and from the host's logger, which may wait for a thread that was
    // not copied.
    void isolate_child() const {
        log_set(nullptr, nullptr);
        for (const char* variable : kSettingVariables) unsetenv(variable);
        setenv("TILEWISE_DEVICES", "cpu", 1);  // or a tuning file would start a GPU's driver after the fork
        unsetenv(LAUNCH_USE_MARK_VARIABLE);
        setenv("GGML_NO_BACKTRACE", "1", 1);
    }

    Pool* new_pool() const { return init({size_t{1} << 20, nullptr, true}); }

    // A child has no other threads.
    Backend* start_on_one_thread(Device* device) const {
        Backend* backend = backend_dev_init(device, nullptr);
        require(backend != nullptr, "a backend did not start");
        void* set_threads =
            backend_reg_get_proc_address(backend_dev_backend_reg(device), "ggml_backend_set_n_threads");
        require(set_threads != nullptr, "a backend has no thread count");
        reinterpret_cast<void (*)(Backend*, int)>(set_threads)(backend, 1);
        return backend;
    }
};

}  // namespace tilewise::ggml
