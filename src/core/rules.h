// Ranges of keys, and the rules that give each position one. A GPU's kernels use these too.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.h"

namespace tilewise {

// The keys [first, end).
struct KeyRange {
    int64_t first = 0;
    int64_t end = 0;

    constexpr bool empty() const { return end <= first; }
    constexpr int64_t size() const { return std::max<int64_t>(end - first, 0); }
    constexpr KeyRange meet(KeyRange other) const {
        return {std::max(first, other.first), std::min(end, other.end)};
    }
    constexpr KeyRange hull(KeyRange other) const {
        if (empty() || other.empty()) return empty() ? other : *this;
        return {std::min(first, other.first), std::max(end, other.end)};
    }
};

// Zero turns a rule off.
struct Rules {
    bool causal = false;
    int64_t window_left = 0;
    int64_t window_right = 0;
    int64_t chunk = 0;

    bool operator==(const Rules&) const = default;

    // Both ends lie in [0, keys], and neither falls as the position rises.
    constexpr KeyRange allowed(int64_t at, int64_t keys) const {
        KeyRange range{0, keys};
        if (causal) range.end = std::min(range.end, at + 1);
        if (window_left > 0) range.first = std::max(range.first, at + 1 - bounded(window_left));
        if (window_right > 0) range.end = std::min(range.end, at + bounded(window_right));
        if (chunk > 0) {
            if (at < 0) return {};
            const int64_t start = at - at % chunk;
            range = range.meet({start, start + bounded(chunk)});
        }
        return {std::min(range.first, keys), std::max<int64_t>(range.end, 0)};
    }

private:
    // A longer rule hides no more than this one, and could overflow.
    static constexpr int64_t bounded(int64_t length) { return std::min(length, 4 * kMaxLength); }
};

}  // namespace tilewise
