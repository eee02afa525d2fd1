// Which nodes the plugin can run, and running them, whatever the host's tables.
#pragma once

#include <tilewise/tilewise.hpp>

#include "batch_hint.h"
#include "common_abi.h"
#include "schedule/settings.h"

namespace tilewise::ggml {

// No exception may reach the host.
template <class Result, class Body>
Result guarded(Result on_failure, Body body) noexcept {
    try {
        return body();
    } catch (const std::exception& error) {
        print_message(error.what());
        return on_failure;
    }
}

const Settings& settings();

enum class NodeKind { attention, product, expert_product, no_work, foreign };

NodeKind kind_of(const Node& node);
bool takes_attention(const Node& node);

class Executor {
public:
    Context& context() { return context_; }

    // Returns the split's nodes.
    std::span<Node* const> enter_split(Graph* split, int64_t hosts_hint);

    Status compute(const Node& node) noexcept;

private:
    void give_hint(int64_t tokens_of_op);
    Status run(NodeKind kind, const Node& node);

    Context context_;
    BatchHint hint_;
};

}  // namespace tilewise::ggml
