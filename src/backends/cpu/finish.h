#pragma once

#include "backends/cpu/kernel_set.h"

namespace tilewise::cpu {

void merge_states(const Attention& op, const Tile& tile, const RowStates& into, const RowStates& from);

// Merges a tile's states in span order, adds the sinks, and writes its rows [first_row, end_row). The first
// state is used up. Returns how many rows came out non-finite and were redone in float64.
int64_t finish_rows(const Attention& op, const Plan& plan, const Tile& tile,
                    std::span<const RowStates> states, int64_t first_row, int64_t end_row);

}  // namespace tilewise::cpu
