// The arithmetic of mma and wgmma, on 8 x 8 matrices. A register of a fragment holds one such matrix across
// the warp, row by row: lane 4r + c has columns 2c and 2c + 1 of row r.
#pragma once

#include <cstdint>

#include "core/formats/format.h"

namespace tilewise::cuda::emulator {

template <class Value>
struct alignas(64) Square {
    Value at[8][8];
};
using Halves = Square<uint16_t>;
using Sums = Square<float>;

Halves transposed(const Halves& matrix);

// For each of `count` tiles, sums (16 x 8) += a (16 x 16) * b (16 x 8). The squares of `a` are its top left,
// bottom left, top right and bottom right. Those of a tile are its top and bottom, and the rows of `b` are k.
// Exact products are summed wide, and each sum is cut toward zero.
void multiply(Format half, const Halves (&a)[4], const Halves (*b)[2], Sums (*sums)[2], int count);

}  // namespace tilewise::cuda::emulator
