// What the probe and the timings need of the host, to build and run graphs in a process that then ends.
#pragma once

#include <cmath>
#include <cstdlib>
#include <span>
#include <vector>

#include "common/engine.h"
#include "common/host.h"

namespace tilewise::ggml {

// Public functions only, so that the host's own code walks the tables that the plugin has changed.
struct TrialApi {
    TILEWISE_HOST_FUNCTION(log_set, void(void*, void*));
    TILEWISE_HOST_FUNCTION(backend_dev_init, Backend*(Device*, const char*));
    TILEWISE_HOST_FUNCTION(backend_dev_supports_op, bool(Device*, const Node*));
    TILEWISE_HOST_FUNCTION(backend_free, void(Backend*));
    TILEWISE_HOST_FUNCTION(backend_cpu_buffer_type, BufferType*());
    TILEWISE_HOST_FUNCTION(backend_alloc_ctx_tensors_from_buft, Buffer*(Pool*, BufferType*));
    TILEWISE_HOST_FUNCTION(backend_tensor_set, void(Node*, const void*, size_t, size_t));
    TILEWISE_HOST_FUNCTION(backend_graph_compute, Status(Backend*, Graph*));
    TILEWISE_HOST_FUNCTION(new_tensor_4d, Node*(Pool*, int32_t, int64_t, int64_t, int64_t, int64_t));
    TILEWISE_HOST_FUNCTION(nelements, int64_t(const Node*));
    TILEWISE_HOST_FUNCTION(quantize_chunk,
                           size_t(int32_t, const float*, void*, int64_t, int64_t, int64_t, const float*));
    TILEWISE_HOST_FUNCTION(mul_mat, Node*(Pool*, Node*, Node*));
    TILEWISE_HOST_FUNCTION(new_graph, Graph*(Pool*));
    TILEWISE_HOST_FUNCTION(build_forward_expand, void(Graph*, Node*));

    // Cuts the process off from the settings, and from the host's logger, which may wait for a thread that a
    // fork did not copy.
    void isolate() const {
        log_set(nullptr, nullptr);
        for (const char* variable : kSettingVariables) unsetenv(variable);
        choose_stats_file("");
        setenv("TILEWISE_DEVICES", "cpu", 1);  // or a tuning file would start a GPU's driver after the fork
        setenv("GGML_NO_BACKTRACE", "1", 1);
    }

    Backend* start(Registry* cpu, int threads) const {
        Backend* backend = backend_dev_init(host().backend_reg_dev_get(cpu, 0), nullptr);
        void* set_threads = host().backend_reg_get_proc_address(cpu, "ggml_backend_set_n_threads");
        require(backend != nullptr && set_threads != nullptr, "its CPU back end did not start");
        reinterpret_cast<void (*)(Backend*, int)>(set_threads)(backend, threads);
        return backend;
    }

    static Pool* new_pool() { return host().init({size_t{1} << 20, nullptr, true}); }

    void allocate(Pool* pool, BufferType* type = nullptr) const {
        require(backend_alloc_ctx_tensors_from_buft(
                    pool, type != nullptr ? type : backend_cpu_buffer_type()) != nullptr,
                "it could not allocate");
    }

    template <class Value = float>
    std::span<Value> values(const Node* node) const {
        return {static_cast<Value*>(node->data), static_cast<size_t>(nelements(node))};
    }

    static std::vector<float> noise(int64_t count) {
        std::vector<float> values(count);
        for (int64_t i = 0; i < count; ++i) {
            const auto place = static_cast<double>(i + count);
            values[i] = static_cast<float>(2 * std::sin(0.01 * place * place + place));
        }
        return values;
    }

    std::vector<std::byte> quantized_noise(int32_t type, int64_t rows, int64_t size) const {
        std::vector<std::byte> bytes(rows * size * sizeof(float));
        bytes.resize(quantize_chunk(type, noise(rows * size).data(), bytes.data(), 0, rows, size, nullptr));
        return bytes;
    }

    // Each side rounds a matmul's inputs to 8 bits in its own way.
    static bool agree(std::span<const float> ours, std::span<const float> theirs) {
        double difference = 0;
        double size = 0;
        for (size_t i = 0; i < ours.size(); ++i) {
            difference += std::pow(ours[i] - theirs[i], 2);
            size += std::pow(theirs[i], 2);
        }
        return std::sqrt(difference / size) < 0.02;
    }
};

}  // namespace tilewise::ggml
