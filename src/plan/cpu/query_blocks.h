// The planner's first step: gather tokens that see much the same keys, and mark their blocks.
#pragma once

#include "plan/cpu/plan.h"

namespace tilewise {

struct QueryBlockLimits {
    int64_t rows_per_token;
    int64_t max_tokens;
};

// Appends the query blocks of one sequence under one head's mask.
void add_q_blocks(const Attention& op, const MaskMap& map, const DeviceTraits& device,
                  QueryBlockLimits limits, int64_t batch, int64_t mask_head, Plan& plan);

// Keeps the tokens of a query block without a mask, and finds their keys anew.
void remeasure_q_block(const Attention& op, Plan& plan, QueryBlock& q_block);

// Counts the marks of all the plan's query blocks.
BlockCounts count_blocks(const Attention& op, const Plan& plan);

}  // namespace tilewise
