#pragma once

#include <atomic>

#include "backends/backend.h"
#include "backends/cpu/kernel_set.h"

namespace tilewise::cpu {

class CpuBackend final : public Backend {
public:
    explicit CpuBackend(const KernelSet& kernels = best_kernels()) : kernels_(kernels) {}

    std::string_view name() const override { return "cpu"; }
    Report run(const Attention& op, const RunOptions& options) override;

    // The first half of run: marks the mask and plans. The plan lasts until the next call.
    const Plan& plan(const Attention& op, const RunOptions& options);

    DeviceTraits traits(int threads) const;
    const KernelSet& kernels() const { return kernels_; }
    int64_t workspace_bytes() const { return workspace_.capacity(); }
    int64_t mask_map_bytes() const { return map_.bytes(); }

private:
    struct alignas(kCacheLine) Worker {
        int64_t next_span;  // of its share; others take from it too once they are idle
        std::byte* scratch;
        RowStates whole;  // for the tiles that are not split
        RowStates leg;    // for the later legs of a long span
    };

    void mark_mask(const Attention& op, const RunOptions& options);
    void lay_out_workspace(const Attention& op);
    void run_span(const Attention& op, const Worker& worker, Span rest, const RowStates& states) const;
    int64_t run_spans(const Attention& op, int worker);
    int64_t merge_splits(const Attention& op, const Threads& threads);

    const KernelSet& kernels_;
    MaskMap map_;
    Plan plan_;
    ScratchBuffer workspace_;
    std::vector<Worker> workers_;
    std::vector<RowStates> span_states_;  // set for the spans of split tiles
};

}  // namespace tilewise::cpu
