#pragma once

#include "backends/cpu/cpu_plan.h"
#include "backends/cpu/product_driver.h"

namespace tilewise::cpu {

class CpuBackend final : public Backend {
public:
    explicit CpuBackend(const KernelSet& kernels = best_kernels())
        : kernels_(kernels), plan_(kernels), products_(kernels.products) {}

    std::string_view name() const override { return "cpu"; }
    Report run(const Attention& op, const RunOptions& options) override;
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override;
    void multiply(const Matmul& op, const Threads& threads) override {
        products_.run(op, threads, workspace_);
    }

private:
    const KernelSet& kernels_;
    CpuPlan plan_;
    ProductDriver products_;
    ScratchBuffer workspace_;
};

}  // namespace tilewise::cpu
