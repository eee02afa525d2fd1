#pragma once

#include "backends/cpu/cpu_plan.h"

namespace tilewise::cpu {

class CpuBackend final : public Backend {
public:
    explicit CpuBackend(const KernelSet& kernels = best_kernels()) : kernels_(kernels), plan_(kernels) {}

    std::string_view name() const override { return "cpu"; }
    Report run(const Attention& op, const RunOptions& options) override;
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) const override;

private:
    const KernelSet& kernels_;
    CpuPlan plan_;
    ScratchBuffer workspace_;
};

}  // namespace tilewise::cpu
