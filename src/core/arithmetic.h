#pragma once

#include <cstdint>
#include <limits>

namespace tilewise {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// The size of the largest part when `total` is cut evenly into the fewest parts of at most `limit`.
constexpr int64_t even_part(int64_t total, int64_t limit) { return ceil_div(total, ceil_div(total, limit)); }

// A word whose lowest `count` bits are set. `count` is clamped to [0, 64].
constexpr uint64_t low_bits(int64_t count) {
    if (count <= 0) return 0;
    return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

}  // namespace tilewise
