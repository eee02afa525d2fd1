// For use inside a RapidCheck property.
#pragma once

#include "support/batch.h"
#include "support/random_problem.h"

namespace tilewise::test {

// Prefills, decodes and empty sequences of one model, with any formats, rules and terms.
std::vector<Problem> random_sequences(bool may_mask = true);

// Puts them in any layouts.
Batch random_batch(std::vector<Problem> sequences);

}  // namespace tilewise::test
