// The C API's graphs.
#include "api/descriptions.h"
#include "api/guard.h"

struct tilewise_graph {
    // Not an aggregate: GCC 12 would destroy `held` twice if the next member ran out of memory.
    explicit tilewise_graph(tilewise_context* owner) : context(owner) {}

    tilewise_context* context;
    tilewise::HeldGraph held;
    std::deque<tilewise_buffer> temporaries;
};

namespace tilewise {
namespace {

template <class Body>
tilewise_status with_graph(tilewise_graph* graph, Body body) noexcept {
    return guarded([&] { with_scheduler(required("graph", graph).context, body); });
}

template <class Read, class Description>
tilewise_status add_op(tilewise_graph* graph, Read read, const Description* desc) {
    return with_graph(graph, [&](Scheduler&) { graph->held.graph.add(read(desc)); });
}

}  // namespace
}  // namespace tilewise

using tilewise::Scheduler;
using tilewise::with_graph;

tilewise_status tilewise_graph_create(tilewise_context* context, tilewise_graph** graph) {
    return tilewise::guarded([&] {
        tilewise::required("graph", graph) = nullptr;
        *graph = new tilewise_graph(&tilewise::required("context", context));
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

tilewise_status tilewise_graph_attention(tilewise_graph* graph, const tilewise_attention_desc* desc) {
    return tilewise::add_op(graph, tilewise::read_whole_attention, desc);
}

tilewise_status tilewise_graph_append(tilewise_graph* graph, const tilewise_append_desc* desc) {
    return tilewise::add_op(graph, tilewise::read_append, desc);
}

tilewise_status tilewise_graph_merge(tilewise_graph* graph, const tilewise_merge_desc* desc) {
    return tilewise::add_op(graph, tilewise::read_merge, desc);
}

tilewise_status tilewise_graph_matmul(tilewise_graph* graph, const tilewise_matmul_desc* desc) {
    return tilewise::add_op(graph, tilewise::read_matmul, desc);
}

tilewise_status tilewise_graph_rms_norm(tilewise_graph* graph, const tilewise_rms_norm_desc* desc) {
    return tilewise::add_op(graph, tilewise::read_rms_norm, desc);
}

tilewise_status tilewise_graph_add(tilewise_graph* graph, const tilewise_add_desc* desc) {
    return tilewise::add_op(graph, tilewise::read_add, desc);
}

tilewise_status tilewise_graph_gate(tilewise_graph* graph, const tilewise_gate_desc* desc) {
    return tilewise::add_op(graph, tilewise::read_gate, desc);
}

tilewise_status tilewise_graph_run(tilewise_graph* graph) {
    return with_graph(graph, [&](Scheduler& scheduler) { scheduler.run(graph->held); });
}
