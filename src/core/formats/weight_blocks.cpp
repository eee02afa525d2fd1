#include "core/formats/weight_blocks.h"

#include <cmath>

#include "core/formats/codec.h"

namespace tilewise {
namespace {

int bits_at(const std::byte* byte, int shift, int count) {
    return (std::to_integer<int>(*byte) >> shift) & ((1 << count) - 1);
}

void decode_mxfp4(const std::byte* block, float* values) {
    const float scale = std::ldexp(1.0F, std::to_integer<int>(*block) - 128);
    for (int i = 0; i < kQuantBlock; ++i) {
        const int code = bits_at(block + mxfp4::kCodes + i % 16, i / 16 * 4, 4);
        values[i] = scale * static_cast<float>(mxfp4::kLevels[code]);
    }
}

void decode_q45_k(Format format, const std::byte* block, float* values) {
    const auto packed = read_unaligned<std::array<uint32_t, 3>>(block + q45_k::kFactors);
    for (int part = 0; part < kSuperBlock / kQuantBlock; ++part) {
        uint32_t scales = 0;
        uint32_t minimums = 0;
        q45_k::unpack_factors(packed.data(), part >= 4, scales, minimums);
        const auto factor = [&](uint32_t four) {
            return static_cast<float>((four >> (part % 4 * 8)) & 0xffU);
        };
        const float scale = decode_value(Format::f16, block) * factor(scales);
        const float minimum = decode_value(Format::f16, block + 2) * factor(minimums);
        for (int i = 0; i < kQuantBlock; ++i) {
            int code = bits_at(block + q45_k::codes_offset(format) + part / 2 * 32 + i, part % 2 * 4, 4);
            if (format == Format::q5_k) code |= bits_at(block + q45_k::kFifthBits + i, part, 1) << 4;
            *values++ = scale * static_cast<float>(code) - minimum;
        }
    }
}

void decode_q6_k(const std::byte* block, float* values) {
    for (int index = 0; index < kSuperBlock; ++index) {
        const int half = index / 128;
        const int part = index / 32 % 4;
        const int code = bits_at(block + half * 64 + index % 64, part / 2 * 4, 4) |
                         bits_at(block + q6_k::kTopBits + half * 32 + index % 32, part * 2, 2) << 4;
        const auto factor = static_cast<float>(read_unaligned<int8_t>(block + q6_k::kFactors + index / 16));
        values[index] = decode_value(Format::f16, block + q6_k::kScale) * factor *
                        static_cast<float>(code - q6_k::kZeroCode);
    }
}

}  // namespace

void decode_weight_block(Format format, const std::byte* block, float* values) {
    switch (format) {
        case Format::mxfp4: return decode_mxfp4(block, values);
        case Format::q6_k: return decode_q6_k(block, values);
        default: return decode_q45_k(format, block, values);
    }
}

}  // namespace tilewise
