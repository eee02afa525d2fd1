#include "backends/cpu/cpu_backend.h"

namespace tilewise::cpu {

void CpuBackend::compute(const Run& run) {
    for (Task& task : run.tasks) {
        std::visit(
            [&]<class Kind>(const Kind* op) {
                if constexpr (std::same_as<Kind, Attention>) {
                    task.report = attend(*op, {run.threads, task.techniques});
                } else if constexpr (std::same_as<Kind, Matmul>) {
                    note_scratch(scratch_->matmul.run(*op, run.threads, scratch_->workspace));
                } else {
                    compute_rows(*op, run.threads);
                }
            },
            task.op);
    }
}

Report CpuBackend::attend(const Attention& op, const RunOptions& options) {
    CpuPlan& plan = scratch_->plan;
    plan.make(op, options);
    const Report report = plan.run(op, options.threads, scratch_->workspace.reserve(plan.workspace_bytes()));
    note_scratch(plan.workspace_bytes() + plan.own_bytes());
    return report;
}

void CpuBackend::note_scratch(int64_t bytes) {
    Scratch& scratch = *scratch_;
    scratch.peak_bytes = std::max(scratch.peak_bytes, bytes);
    if (scratch.surplus.has_lasted(scratch.peak_bytes, bytes)) scratch_.emplace(kernels_);
}

std::unique_ptr<BackendPlan> CpuBackend::plan_ahead(const Attention& op, const RunOptions& options) {
    auto plan = std::make_unique<CpuPlan>(kernels_);
    plan->make(op, options);
    return plan;
}

}  // namespace tilewise::cpu
