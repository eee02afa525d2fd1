// A thin C++ wrapper of tilewise.h: ownership, and exceptions in place of statuses.
#pragma once

#include <tilewise/tilewise.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <stdexcept>

namespace tilewise {

class Exception : public std::runtime_error {
public:
    Exception(tilewise_status status, const char* message) : std::runtime_error(message), status_(status) {}
    tilewise_status status() const { return status_; }

private:
    tilewise_status status_;
};

inline void throw_on_failure(tilewise_status status) {
    if (status != TILEWISE_OK) throw Exception(status, tilewise_last_error());
}

// A row-major view without gaps.
inline tilewise_tensor dense_tensor(const void* data, tilewise_type type,
                                    std::initializer_list<int64_t> shape) {
    tilewise_tensor tensor{};
    tensor.struct_size = sizeof tensor;
    tensor.data = const_cast<void*>(data);
    tensor.type = type;
    tensor.rank = static_cast<int32_t>(shape.size());
    std::copy_n(shape.begin(), std::min<size_t>(shape.size(), 4), tensor.shape);
    throw_on_failure(tilewise_tensor_set_dense_strides(&tensor));
    return tensor;
}

class Context {
public:
    Context() {
        tilewise_context* context = nullptr;
        throw_on_failure(tilewise_context_create(&context));
        handle_.reset(context);
    }

    void set(tilewise_setting setting, const char* value) {
        throw_on_failure(tilewise_context_set(handle(), setting, value));
    }
    void set_threads(int32_t threads) { throw_on_failure(tilewise_context_set_threads(handle(), threads)); }
    void set_batch_hint(int64_t tokens) {
        throw_on_failure(tilewise_context_set_batch_hint(handle(), tokens));
    }
    void attention(const tilewise_attention_desc& desc) {
        throw_on_failure(tilewise_attention(handle(), &desc));
    }

    void append(const tilewise_append_desc& desc) { throw_on_failure(tilewise_append(handle(), &desc)); }
    void merge(const tilewise_merge_desc& desc) { throw_on_failure(tilewise_merge(handle(), &desc)); }
    void matmul(const tilewise_matmul_desc& desc) { throw_on_failure(tilewise_matmul(handle(), &desc)); }
    void rms_norm(const tilewise_rms_norm_desc& desc) {
        throw_on_failure(tilewise_rms_norm(handle(), &desc));
    }
    void add(const tilewise_add_desc& desc) { throw_on_failure(tilewise_add(handle(), &desc)); }
    void gate(const tilewise_gate_desc& desc) { throw_on_failure(tilewise_gate(handle(), &desc)); }

    tilewise_context* handle() { return handle_.get(); }

private:
    std::unique_ptr<tilewise_context, void (*)(tilewise_context*)> handle_{nullptr, tilewise_context_destroy};
};

class Buffer {
public:
    Buffer(Context& context, tilewise_device device, size_t size) {
        tilewise_buffer* buffer = nullptr;
        throw_on_failure(tilewise_buffer_create(context.handle(), device, size, &buffer));
        handle_.reset(buffer);
    }

    // A row-major view without gaps, from the buffer's start.
    tilewise_tensor tensor(tilewise_type type, std::initializer_list<int64_t> shape) const {
        tilewise_tensor tensor = dense_tensor(tilewise_buffer_data(handle_.get()), type, shape);
        tensor.buffer = handle_.get();
        return tensor;
    }

    // Both return when the copy is done.
    void write(size_t offset, const void* source, size_t size) {
        throw_on_failure(tilewise_buffer_write(handle(), offset, source, size, nullptr));
    }
    void read(size_t offset, void* target, size_t size) const {
        throw_on_failure(tilewise_buffer_read(handle_.get(), offset, target, size, nullptr));
    }

    tilewise_buffer* handle() { return handle_.get(); }

private:
    std::unique_ptr<tilewise_buffer, void (*)(tilewise_buffer*)> handle_{nullptr, tilewise_buffer_destroy};
};

// Must not outlive its context.
class AttentionPlan {
public:
    AttentionPlan(Context& context, const tilewise_attention_desc& desc, int64_t most_keys = 0) {
        tilewise_plan* plan = nullptr;
        throw_on_failure(tilewise_plan_create(context.handle(), &desc, most_keys, &plan));
        handle_.reset(plan);
    }

    size_t workspace_size() const { return tilewise_plan_workspace_size(handle_.get()); }
    void run(const tilewise_attention_desc& desc, void* workspace = nullptr, size_t size = 0) {
        throw_on_failure(tilewise_plan_run(handle_.get(), &desc, workspace, size));
    }

    tilewise_plan* handle() { return handle_.get(); }

private:
    std::unique_ptr<tilewise_plan, void (*)(tilewise_plan*)> handle_{nullptr, tilewise_plan_destroy};
};

// Must not outlive its context.
class OpGraph {
public:
    explicit OpGraph(Context& context) {
        tilewise_graph* graph = nullptr;
        throw_on_failure(tilewise_graph_create(context.handle(), &graph));
        handle_.reset(graph);
    }

    tilewise_tensor temporary(tilewise_type type, std::initializer_list<int64_t> shape) {
        tilewise_tensor tensor = dense_tensor(nullptr, type, shape);
        throw_on_failure(tilewise_graph_temporary(handle(), &tensor));
        return tensor;
    }

    void attention(const tilewise_attention_desc& desc) {
        throw_on_failure(tilewise_graph_attention(handle(), &desc));
    }
    void append(const tilewise_append_desc& desc) {
        throw_on_failure(tilewise_graph_append(handle(), &desc));
    }
    void merge(const tilewise_merge_desc& desc) { throw_on_failure(tilewise_graph_merge(handle(), &desc)); }
    void matmul(const tilewise_matmul_desc& desc) {
        throw_on_failure(tilewise_graph_matmul(handle(), &desc));
    }
    void rms_norm(const tilewise_rms_norm_desc& desc) {
        throw_on_failure(tilewise_graph_rms_norm(handle(), &desc));
    }
    void add(const tilewise_add_desc& desc) { throw_on_failure(tilewise_graph_add(handle(), &desc)); }
    void gate(const tilewise_gate_desc& desc) { throw_on_failure(tilewise_graph_gate(handle(), &desc)); }

    void run() { throw_on_failure(tilewise_graph_run(handle())); }

    tilewise_graph* handle() { return handle_.get(); }

private:
    std::unique_ptr<tilewise_graph, void (*)(tilewise_graph*)> handle_{nullptr, tilewise_graph_destroy};
};

}  // namespace tilewise
