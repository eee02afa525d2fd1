// Tiles that a warp holds in registers. Each thread has some columns of two rows, and a layout says which:
// kRowLanes lanes, kLaneGap apart, share a row, and take turns at runs of kRun columns. A thread's second row
// is kRowGap after its first.
#pragma once

#include <array>

#include "backends/cuda/kernels/warp.h"

namespace tilewise::cuda {

// The accumulator of mma and wgmma.
struct MmaLayout {
    static constexpr int kRows = 16, kRowGap = 8, kRowLanes = 4, kLaneGap = 1, kRun = 2;
    static TILEWISE_DEVICE int first_row() { return lane_index() / 4; }
};

// The accumulator of an mma that computes the tile's transpose.
struct TransposedLayout {
    static constexpr int kRows = 8, kRowGap = 1, kRowLanes = 8, kLaneGap = 4, kRun = 1;
    static TILEWISE_DEVICE int first_row() { return lane_index() % 4 * 2; }
};

// Without tensor cores, all lanes share both rows.
template <int kRunColumns>
struct PlainLayout {
    static constexpr int kRows = 2, kRowGap = 1, kRowLanes = kLanes, kLaneGap = 1, kRun = kRunColumns;
    static TILEWISE_DEVICE int first_row() { return 0; }
};

// A value for each of a thread's two rows.
using RowVector = std::array<float, 2>;

// In all that follows, h is one of the thread's rows and i one of its columns.
template <class Layout, int kWidth, class Value = float>
struct RegisterTile : Layout {
    using Layout::kLaneGap, Layout::kRowLanes, Layout::kRun;
    static constexpr int kColumns = kWidth;
    static constexpr int kOwnColumns = kColumns / kRowLanes;

    Value fragments[kOwnColumns / 2][4]{};  // each is the accumulator of one mma

    static TILEWISE_DEVICE int row(int h) { return Layout::first_row() + h * Layout::kRowGap; }

    // Column i is the sum of these two. The second is a constant, which an instruction can hold.
    static TILEWISE_DEVICE int first_column() { return lane_index() / kLaneGap % kRowLanes * kRun; }
    static constexpr int column_offset(int i) { return i / kRun * kRun * kRowLanes + i % kRun; }

    TILEWISE_DEVICE Value& operator()(int h, int i) { return fragments[cell(h, i) / 4][cell(h, i) % 4]; }
    TILEWISE_DEVICE Value operator()(int h, int i) const { return fragments[cell(h, i) / 4][cell(h, i) % 4]; }

    template <class Visit>
    static TILEWISE_DEVICE void for_each_column(Visit visit) {
        unrolled<kOwnColumns>(visit);
    }
    template <class Visit>
    static TILEWISE_DEVICE void for_each(Visit visit) {
        unrolled<2 * kOwnColumns>([&](int n) { visit(n / kOwnColumns, n % kOwnColumns); });
    }

    TILEWISE_DEVICE void operator*=(const RowVector& factors) {
        for_each([&](int h, int i) { (*this)(h, i) *= factors[h]; });
    }

    // this = this * factors + added
    TILEWISE_DEVICE void rescale_and_add(const RowVector& factors,
                                         const RegisterTile<Layout, kWidth>& added) {
        for_each([&](int h, int i) { (*this)(h, i) = fmaf((*this)(h, i), factors[h], added(h, i)); });
    }

    // Drops the thread's first column of row h, and adds a last, for a loop that is not unrolled.
    TILEWISE_DEVICE void shift_in(int h, Value added) {
        for_each_column([&](int i) { (*this)(h, i) = i + 1 < kOwnColumns ? (*this)(h, i + 1) : added; });
    }

    TILEWISE_DEVICE RowVector row_max(RowVector so_far) const {
        for_each([&](int h, int i) { so_far[h] = fmaxf(so_far[h], (*this)(h, i)); });
        unrolled<2>([&](int h) { so_far[h] = max_lanes<kLaneGap, kLaneGap * kRowLanes>(so_far[h]); });
        return so_far;
    }

    // A row's sum comes in two steps, so that a loop can leave the shuffles to its end.
    TILEWISE_DEVICE RowVector own_row_sum() const {
        RowVector sums{};
        for_each([&](int h, int i) { sums[h] += (*this)(h, i); });
        return sums;
    }
    static TILEWISE_DEVICE float sum_across_row(float own_sum) {
        return sum_lanes<kLaneGap, kLaneGap * kRowLanes>(own_sum);
    }

private:
    static constexpr int cell(int h, int i) { return (i / kRun * 2 + h) * kRun + i % kRun; }
};

// A RegisterTile rounded to 16 bits, as an operand of the next MMA: A, or B if the layout is transposed.
template <Format kHalf, class Layout, int kColumns>
struct OperandTile {
    static constexpr int kWords = Layout::kRows / 4;

    uint32_t fragments[kColumns / 16][kWords]{};

    OperandTile() = default;
    explicit TILEWISE_DEVICE OperandTile(const RegisterTile<Layout, kColumns>& tile) {
        unrolled<kColumns / 16 * kWords>([&](int word) {
            const float* pair = &tile.fragments[word / 2][word % 2 * 2];
            const uint32_t packed = ptx::pack<kHalf>(pair[0], pair[1]);
            fragments[word / kWords][word % kWords] =
                std::is_same_v<Layout, TransposedLayout> ? ptx::transpose_matrix(packed) : packed;
        });
    }
};

}  // namespace tilewise::cuda
