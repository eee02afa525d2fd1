// Ranges of keys, and the rules that give each position one. A GPU's kernels use these too.
#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "core/limits.h"

namespace tilewise {

// By value: std::min's references would keep a GPU's variables in memory.
template <class Number>
constexpr Number lesser(Number a, Number b) {
    return b < a ? b : a;
}
template <class Number>
constexpr Number greater(Number a, Number b) {
    return a < b ? b : a;
}
template <class Number>
constexpr Number clamped(Number value, Number minimum, Number maximum) {
    return lesser(greater(value, minimum), maximum);
}

// The keys [first, end).
struct KeyRange {
    int64_t first = 0;
    int64_t end = 0;

    constexpr bool empty() const { return end <= first; }
    constexpr int64_t size() const { return greater<int64_t>(end - first, 0); }
    constexpr KeyRange meet(KeyRange other) const {
        return {greater(first, other.first), lesser(end, other.end)};
    }
    constexpr KeyRange hull(KeyRange other) const {
        if (empty() || other.empty()) return empty() ? other : *this;
        return {lesser(first, other.first), greater(end, other.end)};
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
        if (causal) range.end = lesser(range.end, at + 1);
        if (window_left > 0) range.first = greater(range.first, at + 1 - bounded(window_left));
        if (window_right > 0) range.end = lesser(range.end, at + bounded(window_right));
        if (chunk > 0) {
            if (at < 0) return {};
            const int64_t start = at - at % chunk;
            range = range.meet({start, start + bounded(chunk)});
        }
        return {lesser(range.first, keys), greater<int64_t>(range.end, 0)};
    }

private:
    // A longer rule hides no more than this one, and could overflow.
    static constexpr int64_t bounded(int64_t length) { return lesser(length, 4 * kMaxLength); }
};

}  // namespace tilewise
