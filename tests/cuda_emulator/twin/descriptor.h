// wgmma's matrix descriptor, after "Shared Memory Matrix Layout" in the PTX manual, for values of 16 bits.
#pragma once

#include <cstdint>

#include "cuda_emulator/twin/instructions.h"

namespace tilewise::cuda::emulator {

class Descriptor {
public:
    explicit constexpr Descriptor(uint64_t bits) : bits_(bits) {}

    // A base offset counts too: the manual does not say enough of it to model it.
    constexpr bool has_unknown_bits() const { return (bits_ & ~0xc000'3fff'3fff'3fffULL) != 0; }

    // Whether the operand starts in the first row of the swizzle's pattern, as a base offset of zero says.
    constexpr bool starts_its_pattern() const { return (field(0) >> 3 & (row_bytes() - 16)) == 0; }

    // The shared address of the value at row `mn` of A, or column `mn` of B: the manual's canonical layouts.
    constexpr uint32_t address(Major major, uint32_t mn, uint32_t k) const {
        const uint32_t leading = field(16);
        const uint32_t stride = field(32);
        const uint32_t width = row_bytes();
        const bool swizzled = width > 16;
        uint32_t plain = field(0);
        if (major == Major::k) {
            plain += mn % 8 * width + mn / 8 * stride + k % 8 * 2 + k / 8 * (swizzled ? 16 : leading);
        } else {
            const uint32_t across = width / 2;
            plain += mn % across * 2 + mn / across * (swizzled ? leading : stride) + k % 8 * width +
                     k / 8 * (swizzled ? stride : leading);
        }
        return plain ^ (plain >> 3 & (width - 16));
    }

private:
    constexpr uint32_t field(int bit) const { return static_cast<uint32_t>(bits_ >> bit & 0x3fff) << 4; }

    // Of the swizzle's pattern, which has 8 rows.
    constexpr uint32_t row_bytes() const { return bits_ >> 62 == 0 ? 16 : 256 >> (bits_ >> 62); }

    uint64_t bits_;
};

}  // namespace tilewise::cuda::emulator
