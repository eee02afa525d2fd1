// The block-mask pass: one streaming read of the mask.
#pragma once

#include "backends/cpu/kernels/widen.h"

namespace tilewise::cpu::TILEWISE_ISA {

template <Format F>
TILEWISE_INLINE void mark_block(const std::byte* values, float floor, const MaskMap::Row& row,
                                int64_t block) {
    uint64_t visible = 0;
    Ints biased{};
    TILEWISE_UNROLL
    for (int i = 0; i < kBlockKeys; i += kLanes) {
        const Floats value = load_values<F>(values, i);
        const Ints seen = ~(value <= floor);
        visible |= lane_bits(seen) << i;
        biased |= seen & Ints(abs(value));
    }
    row.visible[block] = visible;
    row.biased[block] = lane_bits(biased != 0) != 0;
}

inline KeyRange extent_of(const uint64_t* visible, int64_t blocks) {
    int64_t first = 0;
    while (first < blocks && visible[first] == 0) ++first;
    if (first == blocks) return {};
    while (visible[blocks - 1] == 0) --blocks;
    return {first * kBlockKeys + std::countr_zero(visible[first]),
            blocks * kBlockKeys - std::countl_zero(visible[blocks - 1])};
}

// A value at or below `floor` hides its key.
inline void mark_above(const Tensor& mask, int64_t keys, float floor, const MaskMap::Row& row) {
    const int64_t stride = mask.stride[3];
    const int64_t blocks = ceil_div(keys, kBlockKeys);
    const int64_t packed_blocks = stride == info(mask.format).block_bytes ? keys / kBlockKeys : 0;
    visit_format<kFormatsWith<trait::kMask>>(mask.format, [&](auto f) {
        for (int64_t block = 0; block < packed_blocks; ++block) {
            mark_block<f.value>(row.mask + block * kBlockKeys * stride, floor, row, block);
        }
    });
    const Widener widen(mask);
    for (int64_t block = packed_blocks; block < blocks; ++block) {
        std::array<float, kBlockKeys> values;
        values.fill(-kInfinity);
        widen(row.mask + block * kBlockKeys * stride, std::min(kBlockKeys, keys - block * kBlockKeys),
              values.data());
        mark_block<Format::f32>(reinterpret_cast<const std::byte*>(values.data()), floor, row, block);
    }
    *row.extent = extent_of(row.visible, blocks);
}

inline void mark_row(const Attention& op, int64_t keys, const MaskMap::Row& row) {
    const float floor = op.mask_floor();
    mark_above(*op.mask, keys, floor, row);
    if (row.extent->empty() && floor > -kInfinity) mark_above(*op.mask, keys, -kInfinity, row);
}

}  // namespace tilewise::cpu::TILEWISE_ISA
