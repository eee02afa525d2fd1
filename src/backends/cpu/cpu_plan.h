#pragma once

#include <atomic>

#include "backends/backend.h"
#include "backends/cpu/kernel_set.h"

namespace tilewise::cpu {

DeviceTraits cpu_traits(const KernelSet& kernels, int threads);

class CpuPlan final : public BackendPlan {
public:
    explicit CpuPlan(const KernelSet& kernels) : kernels_(kernels) {}

    // Marks the mask and plans, in the memory of any earlier plan.
    void make(const Attention& op, const RunOptions& options);

    int64_t workspace_bytes() const override { return workspace_bytes_; }
    Report run(const Attention& op, const Threads& threads, std::byte* workspace) override;

    // About what the marks and the plan need, beside the workspace.
    int64_t own_bytes() const;

    const Plan& plan() const { return plan_; }
    const MaskMap& map() const { return map_; }

private:
    struct alignas(kCacheLine) Worker {
        int64_t next_kv_split;  // of its share; others take from it too once they are idle
        std::byte* scratch;
        RowStates whole;    // for the tiles that are not split
        RowStates segment;  // for the later segments of a long KV split
    };

    void mark_mask(const Attention& op, const RunOptions& options);
    void lay_out_workspace(const Attention& op, Arena& arena);
    void run_kv_split(const Attention& op, const Worker& worker, KvSplit rest, const RowStates& states) const;
    int64_t run_kv_splits(const Attention& op, int worker);
    int64_t merge_splits(const Attention& op, const Threads& threads);

    const KernelSet& kernels_;
    MaskMap map_;
    Plan plan_;
    bool assumes_keys_ = false;
    int64_t scratch_bytes_ = 0;  // for each worker
    int64_t workspace_bytes_ = 0;
    std::vector<Worker> workers_;
    std::vector<RowStates> kv_split_states_;  // set for the KV splits of split tiles
};

}  // namespace tilewise::cpu
