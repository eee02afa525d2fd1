#pragma once

#include "backends/cpu/cpu_plan.h"
#include "backends/cpu/matmul_driver.h"

namespace tilewise::cpu {

class CpuBackend final : public Backend {
public:
    explicit CpuBackend(const KernelSet& kernels = best_kernels())
        : kernels_(kernels), scratch_(std::in_place, kernels) {}

    std::string_view name() const override { return "cpu"; }
    Report run(const Attention& op, const RunOptions& options) override;
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override;
    void multiply(const Matmul& op, const Threads& threads) override;

private:
    // What is kept between calls.
    struct Scratch {
        explicit Scratch(const KernelSet& kernels) : plan(kernels), matmul(kernels.matmul) {}

        CpuPlan plan;
        MatmulDriver matmul;
        ScratchBuffer workspace;
        int64_t peak_bytes = 0;
        int small_calls = 0;
    };

    void note_scratch(int64_t bytes);

    const KernelSet& kernels_;
    std::optional<Scratch> scratch_;
};

}  // namespace tilewise::cpu
