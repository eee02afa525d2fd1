#pragma once

#include <cstdint>

namespace tilewise::test {

// The calls of operator new so far, on all threads.
int64_t allocations();

}  // namespace tilewise::test
