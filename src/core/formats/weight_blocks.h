// The reference codecs of the formats whose layout is `blocks`, as ggml lays them out. Offsets are in bytes.
#pragma once

#include <cmath>

#include "core/formats/codec.h"

namespace tilewise {

// decode(block, values) gives one block's values. set_scales(block, share) turns random bytes into sample
// weights: it sets each scale to share(), from -1 to 1, of the largest that suits weights of unit scale.
template <Format F>
struct BlockCodec;

inline int bits_at(const std::byte* byte, int shift, int count) {
    return (std::to_integer<int>(*byte) >> shift) & ((1 << count) - 1);
}

// A power of two, 2^(exponent - 128), and 32 four-bit codes in q4_0's order.
namespace mxfp4 {
constexpr int kCodes = 1;
inline constexpr std::array<int8_t, 16> kLevels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
}  // namespace mxfp4

template <>
struct BlockCodec<Format::mxfp4> {
    static void decode(const std::byte* block, float* values) {
        const float scale = std::ldexp(1.0F, std::to_integer<int>(*block) - 128);
        for (int i = 0; i < kQuantBlock; ++i) {
            const int code = bits_at(block + mxfp4::kCodes + i % 16, i / 16 * 4, 4);
            values[i] = scale * static_cast<float>(mxfp4::kLevels[code]);
        }
    }

    static void set_scales(std::byte* block, const auto& share) {
        block[0] = static_cast<std::byte>(125 + std::lround(2 * share()));
    }
};

// Four groups of 16 of mxfp4's codes, after an unsigned fp8 scale for each. Byte i of a group holds its
// values i and i + 8. The levels are twice the values that they stand for.
namespace nvfp4 {
constexpr int kCodes = 4;
constexpr uint32_t kNoScale = 0x7f;  // NaN, which counts as zero
}  // namespace nvfp4

template <>
struct BlockCodec<Format::nvfp4> {
    static void decode(const std::byte* block, float* values) {
        for (int index = 0; index < 64; ++index) {
            const auto bits = std::to_integer<uint32_t>(block[index / 16]);
            const int exponent = bits_at(block + index / 16, 3, 4);
            const auto fraction = static_cast<float>((bits & 7U) + (exponent > 0 ? 8 : 0));
            const float scale =
                bits == nvfp4::kNoScale ? 0 : std::ldexp(fraction, std::max(exponent, 1) - 11);
            const int code =
                bits_at(block + nvfp4::kCodes + index / 16 * 8 + index % 8, index / 8 % 2 * 4, 4);
            values[index] = scale * static_cast<float>(mxfp4::kLevels[code]);
        }
    }

    static void set_scales(std::byte* block, const auto& share) {
        std::generate_n(block, nvfp4::kCodes, [&] { return std::byte{float_to_f8(std::abs(share()) / 2)}; });
    }
};

// An f16 scale is multiplied by a six-bit factor, less 32, for each 32 of iq4_nl's codes. Two bytes hold the
// factors' top bits, and the next four their low ones.
namespace iq4_xs {
constexpr int kCodes = 8;
}  // namespace iq4_xs

template <>
struct BlockCodec<Format::iq4_xs> {
    static void decode(const std::byte* block, float* values) {
        for (int index = 0; index < kSuperBlock; ++index) {
            const int part = index / 32;
            const int factor = bits_at(block + 4 + part / 2, part % 2 * 4, 4) |
                               bits_at(block + 2 + part / 4, part % 4 * 2, 2) << 4;
            const int code = bits_at(block + iq4_xs::kCodes + 16 * part + index % 16, index / 16 % 2 * 4, 4);
            values[index] = decode_value<Format::f16>(block) * static_cast<float>(factor - 32) *
                            static_cast<float>(kIq4Levels[code]);
        }
    }

    static void set_scales(std::byte* block, const auto& share) {
        write_unaligned(block, float_to_f16(1e-3F * share()));
    }
};

// For each 16 values, a byte holds four-bit factors of the f16 scale and, above that, of the f16 minimum. A
// value is scale * code - minimum. Each 32 bytes of two-bit codes hold four parts of 32 values.
namespace q2_k {
constexpr int kCodes = 16;
constexpr int kScale = 80;
}  // namespace q2_k

template <>
struct BlockCodec<Format::q2_k> {
    static void decode(const std::byte* block, float* values) {
        for (int index = 0; index < kSuperBlock; ++index) {
            const auto times_factor = [&](int which) {
                return decode_value<Format::f16>(block + q2_k::kScale + 2 * which) *
                       static_cast<float>(bits_at(block + index / 16, 4 * which, 4));
            };
            const int code =
                bits_at(block + q2_k::kCodes + index / 128 * 32 + index % 32, index / 32 % 4 * 2, 2);
            values[index] = times_factor(0) * static_cast<float>(code) - times_factor(1);
        }
    }

    static void set_scales(std::byte* block, const auto& share) {
        write_unaligned(block + q2_k::kScale, float_to_f16(8e-2F * share()));
        write_unaligned(block + q2_k::kScale + 2, float_to_f16(0.1F * share()));
    }
};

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

template <Format F>
requires(F == Format::q4_k || F == Format::q5_k) struct BlockCodec<F> {
    static void decode(const std::byte* block, float* values) {
        const auto packed = read_unaligned<std::array<uint32_t, 3>>(block + q45_k::kFactors);
        for (int part = 0; part < kSuperBlock / kQuantBlock; ++part) {
            uint32_t scales = 0;
            uint32_t minimums = 0;
            q45_k::unpack_factors(packed.data(), part >= 4, scales, minimums);
            const auto factor = [&](uint32_t four) {
                return static_cast<float>((four >> (part % 4 * 8)) & 0xffU);
            };
            const float scale = decode_value<Format::f16>(block) * factor(scales);
            const float minimum = decode_value<Format::f16>(block + 2) * factor(minimums);
            for (int i = 0; i < kQuantBlock; ++i) {
                int code = bits_at(block + q45_k::codes_offset(F) + part / 2 * 32 + i, part % 2 * 4, 4);
                if (F == Format::q5_k) code |= bits_at(block + q45_k::kFifthBits + i, part, 1) << 4;
                *values++ = scale * static_cast<float>(code) - minimum;
            }
        }
    }

    static void set_scales(std::byte* block, const auto& share) {
        write_unaligned(block, float_to_f16(4e-3F * share()));
        write_unaligned(block + 2, float_to_f16(3e-2F * share()));
    }
};

// An f16 scale is multiplied by a signed byte for each 16 values, and a value is scale * (code - 32). Each
// half has four parts of 32 values: 64 bytes hold parts 0 and 1 in their low halves and 2 and 3 in their high
// ones, and 32 bytes hold the codes' top two bits, part 0's lowest.
namespace q6_k {
constexpr int kTopBits = 128;
constexpr int kFactors = 192;
constexpr int kScale = 208;
constexpr int kZeroCode = 32;
}  // namespace q6_k

template <>
struct BlockCodec<Format::q6_k> {
    static void decode(const std::byte* block, float* values) {
        for (int index = 0; index < kSuperBlock; ++index) {
            const int half = index / 128;
            const int part = index / 32 % 4;
            const int code = bits_at(block + half * 64 + index % 64, part / 2 * 4, 4) |
                             bits_at(block + q6_k::kTopBits + half * 32 + index % 32, part * 2, 2) << 4;
            const auto factor =
                static_cast<float>(read_unaligned<int8_t>(block + q6_k::kFactors + index / 16));
            values[index] = decode_value<Format::f16>(block + q6_k::kScale) * factor *
                            static_cast<float>(code - q6_k::kZeroCode);
        }
    }

    static void set_scales(std::byte* block, const auto& share) {
        write_unaligned(block + q6_k::kScale, float_to_f16(1e-3F * share()));
    }
};

// An f16 scale is multiplied by a six-bit factor, less 32, for each 16 values, and a value is
// scale * (code - 4). Bit p of top-bit byte i belongs to value i of part p, and each 32 bytes of low bits
// hold four parts. Eight bytes hold the factors' low halves, and four their top two bits.
namespace q3_k {
constexpr int kLowBits = 32;
constexpr int kFactors = 96;
constexpr int kScale = 108;
constexpr int kZeroCode = 4;
}  // namespace q3_k

template <>
struct BlockCodec<Format::q3_k> {
    static void decode(const std::byte* block, float* values) {
        for (int index = 0; index < kSuperBlock; ++index) {
            const int part = index / 32;
            const int group = index / 16;
            const int code = bits_at(block + q3_k::kLowBits + part / 4 * 32 + index % 32, part % 4 * 2, 2) |
                             bits_at(block + index % 32, part, 1) << 2;
            const int factor = bits_at(block + q3_k::kFactors + group % 8, group / 8 * 4, 4) |
                               bits_at(block + q3_k::kFactors + 8 + group % 4, group / 4 * 2, 2) << 4;
            values[index] = decode_value<Format::f16>(block + q3_k::kScale) *
                            static_cast<float>(factor - 32) * static_cast<float>(code - q3_k::kZeroCode);
        }
    }

    static void set_scales(std::byte* block, const auto& share) {
        write_unaligned(block + q3_k::kScale, float_to_f16(3e-2F * share()));
    }
};

}  // namespace tilewise
