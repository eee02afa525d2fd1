// A case's tensors: float32 queries, a cache with the heads of a key side by side, and either a float16
// additive mask, as in llama.cpp, or a page table.
#pragma once

#include "core/ops/attention.h"
#include "measure/cases.h"
#include "samples/owned_tensor.h"

namespace tilewise::measure {

struct Workload {
    TensorStore store;
    Attention op;
    int64_t visible_cells = 0;  // (token, key) pairs
    int64_t visible_keys = 0;   // that some token sees
};

// Only the mask and the indices have data, which is enough to plan. Throws InvalidArgument for an impossible
// shape.
Workload describe_case(const Case& shape);

// With seeded random data.
Workload make_workload(const Case& shape);

}  // namespace tilewise::measure
