#include "backends/cpu/cpu_backend.h"

namespace tilewise::cpu {

Report CpuBackend::run(const Attention& op, const RunOptions& options) {
    plan_.make(op, options);
    return plan_.run(op, options.threads, workspace_.reserve(plan_.workspace_bytes()));
}

std::unique_ptr<BackendPlan> CpuBackend::plan_ahead(const Attention& op, const RunOptions& options) {
    auto plan = std::make_unique<CpuPlan>(kernels_);
    plan->make(op, options);
    return plan;
}

}  // namespace tilewise::cpu
