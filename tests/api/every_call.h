// One of each kind of call of the C API, large enough for several threads to share.
#pragma once

#include <functional>

#include "serving_step.h"

namespace tilewise::test {

class EveryCall {
public:
    // attempt(name, call) must see to it that the call succeeds.
    using Attempt = std::function<void(std::string_view name, const std::function<tilewise_status()>& call)>;

    static void expect_success(std::string_view name, const std::function<tilewise_status()>& call) {
        EXPECT_EQ(call(), TILEWISE_OK) << name << ": " << tilewise_last_error();
    }

    // What a context with these threads gives when nothing disturbs it.
    static auto undisturbed(int threads) {
        Context context;
        context.set_threads(threads);
        EveryCall calls;
        calls.run(context.handle());
        return calls.memory();
    }

    void run(tilewise_context* context, const Attempt& attempt = expect_success) {
        attempt("set", [&] { return tilewise_context_set(context, TILEWISE_SETTING_DEVICES, "cpu"); });
        attempt("paged append", [&] { return tilewise_append(context, &step_.append); });
        attempt("paged attention", [&] { return tilewise_attention(context, &step_.attention); });
        attempt("merge", [&] { return tilewise_merge(context, &merge_); });
        attempt("append", [&] { return tilewise_append(context, &quantize_); });
        attempt("prefill", [&] { return tilewise_attention(context, &prefill_); });
        attempt("matmul", [&] { return tilewise_matmul(context, &product_); });
        use_plan(context, attempt);
        use_graph(context, attempt);
        use_buffer(context, attempt);
    }

    // Every input and output, as bytes, since quantized values lie among the floats.
    std::vector<std::string> memory() const {
        std::vector<std::string> bytes;
        bytes.reserve(step_.float_memory.size());
        for (const std::vector<float>& floats : step_.float_memory)
            bytes.emplace_back(reinterpret_cast<const char*>(floats.data()), floats.size() * sizeof(float));
        return bytes;
    }

private:
    static constexpr int64_t kTokens = 32;
    static constexpr int64_t kKeys = 2100;

    tilewise_tensor* wave(std::initializer_list<int64_t> shape) {
        tilewise_tensor* tensor = step_.floats(shape);
        int phase = 0;
        for (float& value : step_.float_memory.back())
            value = static_cast<float>(++phase * 37 % 101 - 50) / 50;
        return tensor;
    }

    void use_plan(tilewise_context* context, const Attempt& attempt) {
        tilewise_plan* plan = nullptr;
        attempt("plan_create", [&] { return tilewise_plan_create(context, &decode_, 2 * kKeys, &plan); });
        attempt("plan_run", [&] { return tilewise_plan_run(plan, &decode_, nullptr, 0); });
        tilewise_plan_destroy(plan);
    }

    void use_graph(tilewise_context* context, const Attempt& attempt) {
        tilewise_graph* graph = nullptr;
        tilewise_tensor hidden = dense_tensor(nullptr, TILEWISE_F32, {kTokens, 1, kKeys});
        const tilewise_rms_norm_desc norm{sizeof norm, product_.out, nullptr, &hidden, 1e-6};
        const tilewise_gate_desc gate{sizeof gate, &hidden, product_.out, &hidden, TILEWISE_ACTIVATION_SILU};
        const tilewise_add_desc add{sizeof add, &hidden, product_.out, layer_out_};
        attempt("graph_create", [&] { return tilewise_graph_create(context, &graph); });
        attempt("graph_temporary", [&] { return tilewise_graph_temporary(graph, &hidden); });
        attempt("graph_attention", [&] { return tilewise_graph_attention(graph, &step_.attention); });
        attempt("graph_rms_norm", [&] { return tilewise_graph_rms_norm(graph, &norm); });
        attempt("graph_gate", [&] { return tilewise_graph_gate(graph, &gate); });
        attempt("graph_add", [&] { return tilewise_graph_add(graph, &add); });
        attempt("graph_run", [&] { return tilewise_graph_run(graph); });
        tilewise_graph_destroy(graph);
    }

    void use_buffer(tilewise_context* context, const Attempt& attempt) {
        constexpr size_t kSize = 16 * sizeof(float);
        tilewise_buffer* buffer = nullptr;
        attempt("buffer_create",
                [&] { return tilewise_buffer_create(context, TILEWISE_DEVICE_CPU, kSize, &buffer); });
        attempt("buffer_write",
                [&] { return tilewise_buffer_write(buffer, 0, keys_->data, kSize, nullptr); });
        attempt("buffer_read", [&] { return tilewise_buffer_read(buffer, 0, copy_->data, kSize, nullptr); });
        tilewise_buffer_destroy(buffer);
    }

    ServingStep step_;
    tilewise_tensor* keys_ = wave({1, kKeys, 1, 32});
    void* quantized_ = step_.floats({kKeys, 9})->data;
    tilewise_tensor cache_ = dense_tensor(quantized_, TILEWISE_Q8_0, {1, kKeys, 1, 32});
    tilewise_tensor weights_ = dense_tensor(quantized_, TILEWISE_Q8_0, {1, kKeys, 32});
    tilewise_tensor* layer_out_ = step_.floats({kTokens, 1, kKeys});
    tilewise_tensor* copy_ = step_.floats({16});

    tilewise_merge_desc merge_{sizeof merge_, 1, &step_.out, &step_.lse, step_.part_out, step_.part_lse};
    tilewise_append_desc quantize_{.struct_size = sizeof quantize_, .k = keys_, .k_cache = &cache_};
    tilewise_attention_desc prefill_{.struct_size = sizeof prefill_,
                                     .q = wave({1, kTokens, 2, 32}),
                                     .k = &cache_,
                                     .v = keys_,
                                     .out = step_.floats({1, kTokens, 2, 32}),
                                     .mask = wave({kTokens, kKeys})};
    tilewise_attention_desc decode_{.struct_size = sizeof decode_,
                                    .q = wave({1, 1, 4, 32}),
                                    .k = keys_,
                                    .v = &cache_,
                                    .out = step_.floats({1, 1, 4, 32})};
    tilewise_matmul_desc product_{sizeof product_, &weights_, wave({kTokens, 1, 32}),
                                  step_.floats({kTokens, 1, kKeys}), first_expert()};

    tilewise_tensor* first_expert() {
        tilewise_tensor* experts = step_.ints({1, 1}, {0});
        experts->shape[0] = kTokens;
        experts->strides[0] = experts->strides[1] = 0;
        experts->allows_zero_strides = 1;
        return experts;
    }
};

}  // namespace tilewise::test
