// Fuzzes the C API's descriptions, through single calls, plans, graphs and buffers.
#include <tilewise/tilewise.hpp>

#include "core/threads.h"
#include "random_ops.h"
#include "require.h"

namespace tilewise::fuzz {
namespace {

// A call with more work than this is only checked.
constexpr double kMaxWork = 4e6;

// A fuzzer whose calls are all refused tests little, so it says how they fared.
struct Tally {
    ~Tally() {
        std::printf("%ld computed, %ld refused, %ld only checked\n", computed, refused, only_checked);
    }
    long computed = 0;
    long refused = 0;
    long only_checked = 0;
} tally;

// Returns whether the op was computed.
template <class Description>
bool try_op(Caller& caller, Context& context, const Drawn<Description>& drawn,
            tilewise_status (*compute)(tilewise_context*, const Description*),
            tilewise_status (*add)(tilewise_graph*, const Description*)) {
    const Description* desc = caller.sized(drawn.desc);
    OpGraph graph(context);
    const tilewise_status verdict = caller.call([&] { return add(graph.handle(), desc); });
    if (verdict == TILEWISE_OK && (!caller.has_all_memory() || drawn.work > kMaxWork)) {
        ++tally.only_checked;
        return false;
    }
    const bool in_graph = verdict == TILEWISE_OK && caller.sometimes();
    const tilewise_status status = caller.call(
        [&] { return in_graph ? tilewise_graph_run(graph.handle()) : compute(context.handle(), desc); });
    require(status == verdict, "a graph takes the ops that a call takes");
    ++(status == TILEWISE_OK ? tally.computed : tally.refused);
    return status == TILEWISE_OK;
}

void try_plan(Caller& caller, Context& context, const DrawnAttention& drawn) {
    const tilewise_attention_desc* planned = caller.sized(drawn.desc);
    const tilewise_attention_desc* next = caller.sized(drawn.next_layer);
    const int64_t most_keys = caller.sometimes() ? caller.between(-1, 30'000) : 0;
    tilewise_plan* plan = nullptr;
    caller.call([&] { return tilewise_plan_create(context.handle(), planned, most_keys, &plan); });
    const size_t size = tilewise_plan_workspace_size(plan);
    std::vector<std::byte> workspace(caller.rarely() ? size / 2 : size);
    void* given = caller.sometimes() ? nullptr : workspace.data();
    caller.call([&] { return tilewise_plan_run(plan, next, given, workspace.size()); });
    tilewise_plan_destroy(plan);
}

void try_attention(Caller& caller, Context& context) {
    const DrawnAttention drawn = draw_attention(caller);
    const tilewise_attention_desc* next = caller.sized(drawn.next_layer);
    caller.call([&] { return tilewise_attention_check(context.handle(), next); });
    if (try_op(caller, context, drawn, tilewise_attention, tilewise_graph_attention) && caller.either())
        try_plan(caller, context, drawn);
}

// A view of a buffer or a temporary need not be honest, since the library knows their sizes.
void try_views(Caller& caller, Context& context) {
    const int64_t count = caller.between(1, 64);
    Buffer buffer(context, TILEWISE_DEVICE_CPU, count * sizeof(float));
    std::vector<float> values(count);
    const auto offset = static_cast<size_t>(caller.number(caller.between(0, 8)));
    const auto size = static_cast<size_t>(caller.number(caller.between(0, 4 * count)));
    buffer.write(0, values.data(), count * sizeof(float));
    caller.call([&] { return tilewise_buffer_write(buffer.handle(), offset, values.data(), size, nullptr); });
    caller.call([&] { return tilewise_buffer_read(buffer.handle(), offset, values.data(), size, nullptr); });

    OpGraph graph(context);
    std::vector<tilewise_tensor> wholes{buffer.tensor(TILEWISE_F32, {count})};
    for (int64_t more = caller.between(0, 3); more > 0; --more)
        wholes.push_back(graph.temporary(TILEWISE_F32, {count}));
    for (int64_t op = caller.between(0, 5); op < 6; ++op) {
        const int64_t length = caller.length(count);
        const auto view = [&] {
            tilewise_tensor tensor = wholes[caller.between(0, std::ssize(wholes) - 1)];
            tensor.shape[0] = length;
            if (caller.sometimes()) tensor.strides[0] = caller.number(caller.between(-8, 8));
            if (caller.sometimes()) {
                tensor.data = std::bit_cast<void*>(std::bit_cast<uintptr_t>(tensor.data) +
                                                   caller.number(caller.between(-8, 4 * count)));
            }
            return caller.sized(tensor);
        };
        const tilewise_add_desc add{sizeof add, view(), view(), view()};
        caller.call([&] { return tilewise_graph_add(graph.handle(), &add); });
        if (caller.either()) caller.call([&] { return tilewise_graph_run(graph.handle()); });
    }
}

void try_any(Caller& caller) {
    Context context;
    // The work is planned for many threads but done on one, so that an input always takes the same path.
    tilewise_context_set_parallel_for(context.handle(), Threads::run_backwards, nullptr);
    context.set_threads(caller.one_of({1, 2, 3, 8, 61}));
    caller.call([&] { return tilewise_context_set_batch_hint(context.handle(), caller.number(-1)); });
    PartLists lists;
    switch (caller.between(0, 15)) {
        case 7:
        case 8: try_op(caller, context, draw_append(caller), tilewise_append, tilewise_graph_append); break;
        case 9:
        case 10: try_op(caller, context, draw_matmul(caller), tilewise_matmul, tilewise_graph_matmul); break;
        case 11:
            try_op(caller, context, draw_merge(caller, lists), tilewise_merge, tilewise_graph_merge);
            break;
        case 12:
            try_op(caller, context, draw_rms_norm(caller), tilewise_rms_norm, tilewise_graph_rms_norm);
            break;
        case 13: try_op(caller, context, draw_add(caller), tilewise_add, tilewise_graph_add); break;
        case 14: try_op(caller, context, draw_gate(caller), tilewise_gate, tilewise_graph_gate); break;
        case 15: try_views(caller, context); break;
        default: try_attention(caller, context);
    }
}

}  // namespace
}  // namespace tilewise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    tilewise::fuzz::Caller caller(data, size);
    tilewise::fuzz::try_any(caller);
    return 0;
}
