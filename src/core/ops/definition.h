// What an op declares about itself, so that the scheduler, the graphs and the C API need no case for it.
#pragma once

#include <concepts>

#include "core/checks.h"

namespace tilewise {

// The ops as TILEWISE_OPS and the stats know them, and their names in the same order.
enum class Op { attention, append, matmul, expert_matmul, rms_norm, add, gate, count };
inline constexpr auto kOpNames = std::to_array<std::string_view>(
    {"attention", "append", "matmul", "expert_matmul", "rms_norm", "add", "gate"});
static_assert(kOpNames.size() == static_cast<size_t>(Op::count));

struct OpName {
    Op op;
    std::string_view step;  // set if it is only a step of `op`: it is allowed with it, and not counted

    std::string_view text() const { return step.empty() ? kOpNames[static_cast<size_t>(op)] : step; }
};

enum class Access { read, write };

// Where an op runs if no GPU holds its anchor.
enum class Offload {
    with_inputs,  // on its inputs' device, since it does too little to be worth a copy
    never,        // on the CPU, unless the anchor is a temporary
    by_batch,     // on a GPU if the batch pays for the anchor's upload; it must then declare `reuse`
};

// What decides whether a batch pays for an upload.
struct Reuse {
    bool batch_invariant = false;  // then the op never moves, since a GPU would give other bits
    int64_t parts = 1;             // of the anchor, as experts are
    int64_t parts_per_token = 1;
    int64_t longest_sequence = INT64_MAX;  // in tokens, if an upload serves only its own sequence
};

// Both lists may give their visitor a Tensor or an optional one.
template <class Kind>
concept OpDefinition = requires(const Kind& op,
                                void (*visit)(std::string_view, const std::optional<Tensor>&, Access),
                                void (*visit_index)(std::string_view, const std::optional<Tensor>&)) {
    { op.name() } -> std::same_as<OpName>;

    // Every tensor but the indices. It is static so that the tensors are as constant as the op.
    Kind::visit_tensors(op, visit);

    // The tensors whose contents are checked, and may change from run to run.
    op.visit_indices(visit_index);

    // Throws InvalidArgument.
    check(op);

    // The batch that its shapes suggest, or 0 if they tell nothing.
    { op.token_count() } -> std::same_as<int64_t>;

    // Its weights or its cache: what costs most to move. It may be null only for Offload::with_inputs.
    { op.anchor() } -> std::same_as<const Tensor*>;
    { Kind::kOffload } -> std::convertible_to<Offload>;
};

// Only CUDA takes such indices. Its kernels check them.
template <class Kind>
bool any_index_is_on_device(const Kind& op) {
    bool found = false;
    op.visit_indices([&](std::string_view, const auto& index) { found = found || is_on_device(index); });
    return found;
}

}  // namespace tilewise
