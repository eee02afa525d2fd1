#include "backends/cpu/cpu_backend.h"

namespace tilewise::cpu {
namespace {

// Past this, scratch memory is freed once so many calls in a row have needed under a quarter of its peak.
constexpr int64_t kKeptScratchBytes = int64_t{32} << 20;
constexpr int kMaxSmallCalls = 64;

}  // namespace

Report CpuBackend::run(const Attention& op, const RunOptions& options) {
    CpuPlan& plan = scratch_->plan;
    plan.make(op, options);
    const Report report = plan.run(op, options.threads, scratch_->workspace.reserve(plan.workspace_bytes()));
    note_scratch(plan.workspace_bytes() + plan.own_bytes());
    return report;
}

void CpuBackend::multiply(const Matmul& op, const Threads& threads) {
    note_scratch(scratch_->matmul.run(op, threads, scratch_->workspace));
}

void CpuBackend::note_scratch(int64_t bytes) {
    Scratch& scratch = *scratch_;
    scratch.peak_bytes = std::max(scratch.peak_bytes, bytes);
    scratch.small_calls = scratch.peak_bytes > kKeptScratchBytes && bytes < scratch.peak_bytes / 4
                              ? scratch.small_calls + 1
                              : 0;
    if (scratch.small_calls == kMaxSmallCalls) scratch_.emplace(kernels_);
}

std::unique_ptr<BackendPlan> CpuBackend::plan_ahead(const Attention& op, const RunOptions& options) {
    auto plan = std::make_unique<CpuPlan>(kernels_);
    plan->make(op, options);
    return plan;
}

}  // namespace tilewise::cpu
