// Runs a split's attention in the middle of ggml's own work on it, and on ggml's own threads.
#pragma once

#include <functional>

#include "executor.h"
#include "ollama/team.h"
#include "trial_api.h"

namespace tilewise::ggml {

class Guest {
public:
    Guest();

    // Gives `run_on_cpu` a copy of the split in which a custom op stands in for each attention that the
    // plugin takes. The host's own graph and nodes are not changed.
    Status compute(Graph* split, int64_t hosts_hint, const std::function<Status(Graph*)>& run_on_cpu);

private:
    struct StandIn;
    using CustomOp = void(Node* node, int thread, int threads, void* stand_in);

    static CustomOp run_stand_in;

    TILEWISE_HOST_FUNCTION(init, Pool*(PoolOptions));
    TILEWISE_HOST_FUNCTION(free, void(Pool*));
    TILEWISE_HOST_FUNCTION(tensor_overhead, size_t());
    TILEWISE_HOST_FUNCTION(graph_overhead_custom, size_t(size_t, bool));
    TILEWISE_HOST_FUNCTION(new_graph_custom, Graph*(Pool*, size_t, bool));
    TILEWISE_HOST_FUNCTION(graph_add_node, void(Graph*, Node*));
    TILEWISE_HOST_FUNCTION(custom_4d, Node*(Pool*, int32_t, int64_t, int64_t, int64_t, int64_t, Node**, int,
                                            CustomOp*, int, void*));

    Team team_;
    Executor executor_;
    Status status_ = Status::success;
};

}  // namespace tilewise::ggml
