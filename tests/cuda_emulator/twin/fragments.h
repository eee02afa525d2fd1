// A lane's share of an 8 x 8 matrix: two neighbours in a row, the first in the low half of a register.
#pragma once

#include <cstddef>
#include <cstring>

#include "cuda_emulator/twin/tensor_core.h"

namespace tilewise::cuda::emulator {

template <class Value>
void give_pair(Square<Value>& matrix, int lane, const void* pair) {
    std::memcpy(&matrix.at[lane / 4][lane % 4 * 2], pair, 2 * sizeof(Value));
}

template <class Value>
void take_pair(const Square<Value>& matrix, int lane, void* pair) {
    std::memcpy(pair, &matrix.at[lane / 4][lane % 4 * 2], 2 * sizeof(Value));
}

// Of a 16 x 8 tile, a lane has a pair in the top half, and then one in the bottom half.
inline void give_sums(Sums (&tile)[2], int lane, const float (&sums)[4]) {
    give_pair(tile[0], lane, &sums[0]);
    give_pair(tile[1], lane, &sums[2]);
}

inline void take_sums(const Sums (&tile)[2], int lane, float (&sums)[4]) {
    take_pair(tile[0], lane, &sums[0]);
    take_pair(tile[1], lane, &sums[2]);
}

}  // namespace tilewise::cuda::emulator
