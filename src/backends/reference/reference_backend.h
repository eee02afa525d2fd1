#pragma once

#include "backends/backend.h"

namespace tilewise {

// Computes every row from the definition, in float64. Tests hold the other back ends to it.
class ReferenceBackend final : public Backend {
public:
    std::string_view name() const override { return "reference"; }
    Report run(const Attention& op, const RunOptions& options) override;
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override;
    void multiply(const Matmul& op, const Threads& threads) override;
};

}  // namespace tilewise
