#include "ollama/guest.h"

#include <algorithm>
#include <deque>
#include <memory>

namespace tilewise::ggml {

struct Guest::StandIn {
    StandIn(Guest& owner, const Node* node) : guest(owner), attention(node) {}

    Guest& guest;
    const Node* attention;
    std::atomic<bool> done{false};
};

Guest::Guest() {
    tilewise_context_set_parallel_for(executor_.context().handle(), Team::parallel_for, &team_);
}

// ggml calls this on each of its threads, and makes them wait for one another before and after.
void Guest::run_stand_in(Node* /*node*/, int thread, int threads, void* stand_in) {
    auto& [guest, attention, done] = *static_cast<StandIn*>(stand_in);
    if (thread > 0) return guest.team_.help_until(done);
    tilewise_context_set_threads(guest.executor_.context().handle(), std::min(threads, kMaxThreads));
    if (guest.status_ == Status::success) guest.status_ = guest.executor_.compute(*attention);
    done = true;
}

Status Guest::compute(Graph* split, int64_t hosts_hint, const std::function<Status(Graph*)>& run_on_cpu) {
    const std::span<Node* const> nodes = executor_.enter_split(split, hosts_hint);
    std::deque<StandIn> stand_ins;
    for (const Node* node : nodes) {
        if (kind_of(*node) == NodeKind::attention && takes_attention(*node))
            stand_ins.emplace_back(*this, node);
    }
    if (stand_ins.empty()) return run_on_cpu(split);

    const size_t bytes = graph_overhead_custom(nodes.size(), false) + stand_ins.size() * tensor_overhead();
    const std::unique_ptr<Pool, void (*)(Pool*)> pool(init({bytes, nullptr, true}), free);
    Graph* copy = new_graph_custom(pool.get(), nodes.size(), false);
    auto next = stand_ins.begin();
    for (Node* node : nodes) {
        if (next != stand_ins.end() && next->attention == node) {
            constexpr int kAllThreads = -1;
            node = custom_4d(pool.get(), kF32, 1, 1, 1, 1, nullptr, 0, run_stand_in, kAllThreads, &*next++);
        }
        graph_add_node(copy, node);
    }
    status_ = Status::success;
    const Status hosts_status = run_on_cpu(copy);
    return status_ != Status::success ? status_ : hosts_status;
}

}  // namespace tilewise::ggml
