#pragma once

#include "backends/backend.h"

namespace tilewise {

// Computes every row from the definition, in float64. Tests hold the other back ends to it.
class ReferenceBackend final : public Backend {
public:
    std::string_view name() const override { return "reference"; }
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override;
    void compute(const Run& run) override;
};

}  // namespace tilewise
