// Scalar conversions of the narrow floats. All round to nearest, ties to even.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace tilewise {

inline float f16_to_float(uint16_t half) {
    const uint32_t sign = uint32_t{half & 0x8000U} << 16;
    const uint32_t magnitude = half & 0x7fffU;
    uint32_t bits = (magnitude << 13) + ((127U - 15U) << 23);
    if (magnitude >= 0x7c00U) bits |= 0x7f800000U;
    if (magnitude < 0x0400U) bits = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(sign | bits);
}

// Without branches, so that a loop over it is vectorized.
inline uint16_t float_to_f16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const auto magnitude = static_cast<int32_t>(bits & 0x7fffffffU);
    const auto choose = [&](float below, uint32_t small, uint32_t large) {
        const auto is_small = static_cast<uint32_t>((magnitude - std::bit_cast<int32_t>(below)) >> 31);
        return (small & is_small) | (large & ~is_small);
    };
    // Floats near one half are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    const uint32_t normal =
        ((bits & 0x7fffffffU) + 0xfffU + ((bits >> 13) & 1U) - ((127U - 15U) << 23)) >> 13;
    const uint32_t beyond = magnitude > 0x7f800000 ? 0x7e00U : 0x7c00U;
    return static_cast<uint16_t>(((bits >> 16) & 0x8000U) |
                                 choose(0x1p-14F, subnormal, choose(65520.0F, normal, beyond)));
}

inline float bf16_to_float(uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16); }

inline uint16_t float_to_bf16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<uint16_t>((bits >> 16) | 0x40U);
    return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

// Its bits, moved into a half's place, are that half times 256, subnormals too.
inline float f8_to_float(uint8_t code) {
    const auto half = static_cast<uint16_t>((code & 0x80U) << 8 | (code & 0x7fU) << 7);
    return 256 * f16_to_float((code & 0x7fU) == 0x7fU ? half | 0x7c00U : half);
}

// Saturates at 448, since the format has no infinity.
constexpr uint8_t float_to_f8(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t sign = (bits >> 24) & 0x80U;
    if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<uint8_t>(sign | 0x7fU);
    const uint32_t magnitude = std::min(bits & 0x7fffffffU, std::bit_cast<uint32_t>(448.0F));
    if (magnitude < std::bit_cast<uint32_t>(0x1p-6F)) {
        const auto rounded = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F);
        return static_cast<uint8_t>(sign | (rounded - std::bit_cast<uint32_t>(0x1p14F)));
    }
    const uint32_t rounded = magnitude + 0x7ffffU + ((magnitude >> 20) & 1U);
    return static_cast<uint8_t>(sign | ((rounded - ((127U - 7U) << 23)) >> 20));
}

}  // namespace tilewise
