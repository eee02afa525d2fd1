// The terms that the CPU's planner and the GPUs' share.
#pragma once

#include "core/ops/attention.h"

namespace tilewise {

// Each can be turned off to measure what it gains. None changes a result beyond rounding.
struct Techniques {
    bool block_mask = true;
    bool decode_kernel = true;
    bool splits = true;
    bool matrices = true;  // a GPU's matrix instructions

    bool operator==(const Techniques&) const = default;
};

enum class TileKind { decode, prefill };

struct BlockCounts {
    int64_t empty = 0;
    int64_t full = 0;
    int64_t partial = 0;
};

}  // namespace tilewise
