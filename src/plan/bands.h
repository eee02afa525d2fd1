// The planner's first step: gather tokens that see much the same keys, and mark their blocks.
#pragma once

#include "plan/plan.h"

namespace tilewise {

struct BandLimits {
    int64_t rows_per_token;
    int64_t most_tokens;
};

// Appends the bands of one sequence under one head's mask.
void add_bands(const Attention& op, const MaskMap& map, const DeviceTraits& device, BandLimits limits,
               int64_t batch, int64_t mask_head, Plan& plan);

// Keeps the tokens of a band without a mask, and finds their keys anew.
void remeasure_band(const Attention& op, Plan& plan, Band& band);

// Counts the marks of all the plan's bands.
BlockCounts count_blocks(const Attention& op, const Plan& plan);

}  // namespace tilewise
