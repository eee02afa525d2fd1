#include "common/batch_hint.h"

#include <atomic>
#include <utility>

namespace tilewise::ggml {
namespace {

std::atomic<int64_t> programs_hint{kNoHint};

}  // namespace

void set_programs_hint(int64_t tokens) { programs_hint = tokens; }

// ggml's scheduler hands out a step's splits in order, as views of one array of nodes, and llama.cpp builds
// every step's array at the same address. So a split that does not lie after the last one starts a step.
void BatchHint::enter_split(std::span<Node* const> nodes, int64_t hosts_hint) {
    const auto start = reinterpret_cast<uintptr_t>(nodes.data());
    if (start < end_of_last_split_) step_is_new_ = true;
    end_of_last_split_ = start + nodes.size_bytes();
    hosts_hint_ = hosts_hint;
}

std::optional<Hint> BatchHint::news(int64_t tokens_of_op) {
    if (tokens_of_op == 0) return std::nullopt;  // the last layer's ops, in a step that wants no output
    const bool first_op = std::exchange(step_is_new_, false);
    if (first_op) inferred_ = tokens_of_op;

    Hint hint{programs_hint, "set by the program"};
    if (hint.tokens < 0) hint = {hosts_hint_, "sent by the host"};
    if (hint.tokens < 0) hint = {inferred_, "inferred"};
    if (std::exchange(last_, hint) == hint && !first_op) return std::nullopt;
    return hint;
}

}  // namespace tilewise::ggml
