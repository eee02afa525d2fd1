// Settles on one batch size for each of a host's steps.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "common/abi.h"

namespace tilewise::ggml {

constexpr int64_t kNoHint = -1;

// For every backend of the process. A negative figure withdraws it.
void set_programs_hint(int64_t tokens);

struct Hint {
    int64_t tokens = kNoHint;
    std::string_view origin;

    bool operator==(const Hint&) const = default;
};

class BatchHint {
public:
    void enter_split(std::span<Node* const> nodes, int64_t hosts_hint);

    // Call before each op. Returns the hint at a step's first op, and whenever it changes. The program's
    // comes first, then the host's, then the tokens of that first op.
    std::optional<Hint> news(int64_t tokens_of_op);

private:
    uintptr_t end_of_last_split_ = UINTPTR_MAX;
    bool step_is_new_ = true;
    int64_t hosts_hint_ = kNoHint;
    int64_t inferred_ = kNoHint;
    Hint last_;
};

}  // namespace tilewise::ggml
