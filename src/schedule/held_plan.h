// A plan that the caller holds, with what is needed to tell whether it fits a call.
#pragma once

#include "backends/backend.h"
#include "schedule/settings.h"

namespace tilewise {

class HeldPlan {
public:
    // `most_keys` is zero for a plan of the op's own lengths.
    HeldPlan(const Attention& op, int64_t most_keys, Device device, Backend& backend,
             const RunOptions& options);

    Device device() const { return device_; }

    // With room to align it.
    int64_t workspace_bytes() const { return (plan_ ? plan_->workspace_bytes() : 0) + kCacheLine; }

    // Checks the op's memory. Throws InvalidArgument if the op or the workspace does not fit.
    Report run(const Attention& op, const Threads& threads, std::byte* workspace, size_t workspace_size);

private:
    struct Lengths {
        int64_t queries, keys, first_position;
    };

    void require_fit(const Attention& op) const;

    Attention planned_;  // its data is never read, since it may be gone
    int64_t batches_;
    bool has_device_indices_;
    std::vector<Lengths> lengths_;  // none if the indices are on a device, which fits itself to any
    Device device_;
    Backend* backend_;
    Techniques techniques_;
    std::unique_ptr<BackendPlan> plan_;  // none under a mask that may change, whose blocks each run must find
    ScratchBuffer own_workspace_;
};

}  // namespace tilewise
