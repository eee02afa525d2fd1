// The definition of attention: one row at a time, in float64.
#pragma once

#include "core/ops/attention.h"

namespace tilewise {

// Fills op.value_size() values and returns the log-sum-exp. Reads neither K nor V of a masked key.
double exact_row(const Attention& op, RowIndex row, double* values);

// Rounds that result into the op's outputs.
void write_exact_row(const Attention& op, RowIndex row);

}  // namespace tilewise
