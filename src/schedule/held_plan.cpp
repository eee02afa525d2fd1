#include "schedule/held_plan.h"

#include <tuple>

#include "core/error.h"

namespace tilewise {
namespace {

auto layout_of(const Tensor& cache) {
    return std::tuple(cache.format, cache.shape[2], cache.shape[3], cache.stride[2], cache.stride[3]);
}

bool same_mask(const std::optional<Tensor>& a, const std::optional<Tensor>& b) {
    if (!a || !b) return !a && !b;
    return std::tie(a->data, a->format, a->shape, a->stride) ==
           std::tie(b->data, b->format, b->shape, b->stride);
}

}  // namespace

HeldPlan::HeldPlan(const Attention& op, int64_t most_keys, Device device, const Backend& backend,
                   const RunOptions& options)
    : planned_(op), device_(device) {
    if (most_keys < 0 || most_keys > kMaxLength)
        reject("most_keys: must be 0 to ", kMaxLength, ", not ", most_keys);
    if (most_keys > 0 && (op.mask || op.batch_invariant)) {
        reject("most_keys: a mask or batch_invariant needs a plan of the real lengths");
    }
    if (op.mask) require_data("mask", *op.mask);
    planned_.assumed_keys = most_keys;
    for (int64_t batch = 0; batch < op.batches(); ++batch) {
        lengths_.push_back({op.queries(batch), planned_.keys(batch), op.position(batch, 0)});
    }
    plan_ = backend.plan_ahead(planned_, options);
}

void HeldPlan::require_fit(const Attention& op) const {
    const auto require = [](bool same, std::string_view what) {
        if (!same) reject("plan: it was made for another ", what);
    };
    require(op.batches() == std::ssize(lengths_), "batch size");
    require(op.heads() == planned_.heads(), "number of heads");
    require(layout_of(op.k) == layout_of(planned_.k), "type or layout of k");
    require(layout_of(op.v) == layout_of(planned_.v), "type or layout of v");
    require(op.qv.has_value() == planned_.qv.has_value(), "qv");
    require(op.rules == planned_.rules, "causal, window or chunk rule");
    require(op.batch_invariant == planned_.batch_invariant, "batch_invariant");
    require(same_mask(op.mask, planned_.mask), "mask");
    const bool bounded = planned_.assumed_keys > 0;
    for (int64_t batch = 0; batch < op.batches(); ++batch) {
        const Lengths& planned = lengths_[batch];
        const bool keys_fit = bounded ? op.keys(batch) <= planned.keys : op.keys(batch) == planned.keys;
        if (op.queries(batch) != planned.queries || !keys_fit) {
            reject("plan: sequence ", batch, " has ", op.queries(batch), " queries and ", op.keys(batch),
                   " keys, but it was made for ", planned.queries, " and ", bounded ? "at most " : "",
                   planned.keys);
        }
        require(bounded || op.position(batch, 0) == planned.first_position, "first position");
    }
}

Report HeldPlan::run(const Attention& op, const Threads& threads, std::byte* workspace,
                     size_t workspace_size) {
    require_fit(op);
    if (workspace == nullptr) {
        workspace = own_workspace_.reserve(workspace_bytes());
    } else if (workspace_size < static_cast<size_t>(workspace_bytes())) {
        reject("workspace_size: it is ", workspace_size, ", but the plan needs ", workspace_bytes());
    }
    if (planned_.assumed_keys > 0) plan_->refit(op);
    return plan_->run(op, threads, workspace + -reinterpret_cast<uintptr_t>(workspace) % kCacheLine);
}

}  // namespace tilewise
