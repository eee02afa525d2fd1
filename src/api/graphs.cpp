// The C API's graphs. ops.cpp has the functions that add ops.
#include "api/descriptions.h"
#include "api/guard.h"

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

tilewise_status tilewise_graph_run(tilewise_graph* graph) {
    return with_graph(graph, [&](Scheduler& scheduler) { scheduler.run(graph->held); });
}
