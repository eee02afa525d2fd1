#pragma once

#include <cstdint>

namespace tilewise::test {

// The calls of operator new so far, on all threads.
int64_t allocations();

// They fail once that count has reached this number. INT64_MAX ends that.
void fail_allocations_from(int64_t number);

}  // namespace tilewise::test
