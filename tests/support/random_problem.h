#pragma once

#include "support/problem.h"

namespace tilewise::test {

// For use inside a RapidCheck property, which records the choices and shrinks them on failure.
int64_t pick(int64_t least, int64_t most);

// Any sizes, formats, layouts, mask, rules and biases.
Problem random_problem();

std::string describe(const Attention& op);

}  // namespace tilewise::test
