#pragma once

#include "core/rules.h"

namespace tilewise {

// Keys are marked in blocks of this many, one bit each.
constexpr int64_t kBlockKeys = 64;

constexpr int64_t first_block(KeyRange range) { return range.empty() ? 0 : range.first / kBlockKeys; }
constexpr int64_t end_block(KeyRange range) { return range.empty() ? 0 : ceil_div(range.end, kBlockKeys); }

// The bits of a block that lie in a range.
constexpr uint64_t range_bits(KeyRange range, int64_t block) {
    return low_bits(range.end - block * kBlockKeys) & ~low_bits(range.first - block * kBlockKeys);
}

}  // namespace tilewise
