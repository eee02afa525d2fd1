// The C API's graphs.
#include "api/descriptions.h"
#include "api/guard.h"

struct tilewise_graph {
    tilewise_context* context;
    tilewise::HeldGraph held;
    std::deque<tilewise_buffer> temporaries;
};

namespace tilewise {
namespace {

Operation read_op(int32_t op, const void* desc) {
    switch (op) {
        case TILEWISE_OP_ATTENTION: {
            const Attention attention = read_attention(static_cast<const tilewise_attention_desc*>(desc));
            check_memory(attention);
            return attention;
        }
        case TILEWISE_OP_APPEND: return read_append(static_cast<const tilewise_append_desc*>(desc));
        case TILEWISE_OP_MERGE: return read_merge(static_cast<const tilewise_merge_desc*>(desc));
        case TILEWISE_OP_MATMUL: return read_matmul(static_cast<const tilewise_matmul_desc*>(desc));
        case TILEWISE_OP_RMS_NORM: return read_rms_norm(static_cast<const tilewise_rms_norm_desc*>(desc));
        case TILEWISE_OP_ADD: return read_add(static_cast<const tilewise_add_desc*>(desc));
        case TILEWISE_OP_GATE: return read_gate(static_cast<const tilewise_gate_desc*>(desc));
        default: reject("op: ", op, " is not a tilewise_op");
    }
}

template <class Body>
tilewise_status with_graph(tilewise_graph* graph, Body body) noexcept {
    return guarded([&] { with_scheduler(required("graph", graph).context, body); });
}

}  // namespace
}  // namespace tilewise

using tilewise::Scheduler;
using tilewise::with_graph;

tilewise_status tilewise_graph_create(tilewise_context* context, tilewise_graph** graph) {
    return tilewise::guarded([&] {
        tilewise::required("graph", graph) = nullptr;
        *graph = new tilewise_graph{&tilewise::required("context", context)};
    });
}

void tilewise_graph_destroy(tilewise_graph* graph) { delete graph; }

tilewise_status tilewise_graph_temporary(tilewise_graph* graph, tilewise_tensor* tensor) {
    return with_graph(graph, [&](Scheduler&) {
        graph->held.graph.add_temporary(tilewise::read_temporary(tensor));
        const tilewise_buffer& buffer =
            graph->temporaries.emplace_back(tilewise_buffer{graph->held.graph.temporaries().back()});
        tilewise::set_dense_strides(tensor);
        tensor->data = buffer.memory->data();
        tensor->buffer = &buffer;
    });
}

tilewise_status tilewise_graph_add(tilewise_graph* graph, int32_t op, const void* desc) {
    return with_graph(graph, [&](Scheduler&) { graph->held.graph.add(tilewise::read_op(op, desc)); });
}

tilewise_status tilewise_graph_run(tilewise_graph* graph) {
    return with_graph(graph, [&](Scheduler& scheduler) { scheduler.run(graph->held); });
}
