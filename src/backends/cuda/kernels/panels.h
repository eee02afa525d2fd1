// How rows of Q, K and V lie in shared memory: in panels 128 bytes wide, whose 16-byte chunks are swizzled
// by the row. ldmatrix then meets no bank twice, and wgmma knows the layout as its 128-byte swizzle.
#pragma once

#include <cstdint>

namespace tilewise::cuda {

constexpr int kChunkBytes = 16;
constexpr int kPanelBytes = 128;
constexpr int kPanelValues = 64;

// The offset of a row's byte in a tile of `rows` rows, which starts at a multiple of 1024.
constexpr int panel_offset(int rows, unsigned row, unsigned byte) {
    return static_cast<int>((byte / kPanelBytes * rows + row) * kPanelBytes +
                            (byte % kPanelBytes ^ row % 8 * kChunkBytes));
}

// A panel_offset moved along its row by `bytes`, which share no bit with its byte. When that is a constant,
// few registers hold all of a lane's addresses.
constexpr int moved_along(int offset, int rows, int bytes) {
    return (offset ^ bytes % kPanelBytes) + bytes / kPanelBytes * rows * kPanelBytes;
}

// wgmma's descriptor of the operand at this shared address: a panel_offset whose row is a multiple of 8. An
// operand lies within one panel, so whether it is K-major or N-major, its only stride is from 8 rows to the
// next.
constexpr uint64_t panel_descriptor(uint32_t address) {
    constexpr uint64_t kEightRows = 8 * kPanelBytes / kChunkBytes;
    constexpr uint64_t kSwizzle128 = 1;
    return (address & 0x3ffffU) / kChunkBytes | kEightRows << 16 | kEightRows << 32 | kSwizzle128 << 62;
}

}  // namespace tilewise::cuda
