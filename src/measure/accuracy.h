// How far an op's output is from float64, and how far it may be.
#pragma once

#include "core/ops/attention.h"

namespace tilewise::measure {

// Relative L2 errors. Each is infinite if a value is not finite.
struct Accuracy {
    double overall = 0;
    double worst_row = 0;

    bool within(double tolerance) const { return overall <= tolerance && worst_row <= 3 * tolerance; }
};

// The promise, for inputs of unit scale: it follows the coarsest format among the op's tensors.
double tolerance(const Attention& op);

// Over at most `max_rows` rows, spread over the output.
Accuracy measure_accuracy(const Attention& op, int64_t max_rows);

}  // namespace tilewise::measure
