// The block formats that only weights have, as ggml lays them out. Offsets are in bytes.
#pragma once

#include "core/formats/format.h"

namespace tilewise {

// A power of two, 2^(exponent - 128), and 32 four-bit codes in q4_0's order.
namespace mxfp4 {
constexpr int kCodes = 1;
inline constexpr std::array<int8_t, 16> kLevels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
}  // namespace mxfp4

// q4_k and q5_k. An f16 scale and an f16 minimum are multiplied by six-bit factors for each part of 32
// values, and a value is scale * code - minimum. Each 32 bytes of codes hold one part in their low halves and
// the next in their high ones. Bit p of fifth-bit byte i belongs to value i of part p.
namespace q45_k {
constexpr int kFactors = 4;
constexpr int kFifthBits = 16;
constexpr int codes_offset(Format format) { return format == Format::q5_k ? 48 : 16; }

// Of the 12 bytes of factors, the first four end in the scales of parts 0 to 3, and the next four in their
// minimums. Parts 4 to 7 get their top two bits from what is left of those, and the rest from the last four.
// Gives four parts' factors, one in each byte. A Word may be a vector.
template <class Word>
[[gnu::always_inline]] constexpr void unpack_factors(const Word* packed, bool upper, Word& scales,
                                                     Word& minimums) {
    scales = upper ? (packed[2] & 0x0f0f0f0fU) | ((packed[0] >> 2) & 0x30303030U) : packed[0] & 0x3f3f3f3fU;
    minimums =
        upper ? ((packed[2] >> 4) & 0x0f0f0f0fU) | ((packed[1] >> 2) & 0x30303030U) : packed[1] & 0x3f3f3f3fU;
}
}  // namespace q45_k

// An f16 scale is multiplied by a signed byte for each 16 values, and a value is scale * (code - 32). Each
// half has four parts of 32 values: 64 bytes hold parts 0 and 1 in their low halves and 2 and 3 in their high
// ones, and 32 bytes hold the codes' top two bits, part 0's lowest.
namespace q6_k {
constexpr int kTopBits = 128;
constexpr int kFactors = 192;
constexpr int kScale = 208;
constexpr int kZeroCode = 32;
}  // namespace q6_k

void decode_weight_block(Format format, const std::byte* block, float* values);

}  // namespace tilewise
