#include "core/formats/codec.h"

#include <algorithm>
#include <cmath>

#include "core/formats/codebooks.h"

namespace tilewise {
namespace {

constexpr int kHalfBlock = kQuantBlock / 2;

int level_at(const FormatInfo& format, const std::byte* block, int index) {
    const std::byte* codes = block + format.codes_offset();
    if (format.code_bits == 8) return read_unaligned<int8_t>(codes + index);
    int code = std::to_integer<int>(codes[index % kHalfBlock] >> (index / kHalfBlock * 4)) & 0xf;
    if (format.code_bits == 5) {
        code |= static_cast<int>((read_unaligned<uint32_t>(block + format.fifth_bits_offset()) >> index) & 1U)
                << 4;
    }
    return format.is_non_linear ? kIq4Levels[code] : code - format.zero_code;
}

void decode_block(const FormatInfo& format, const std::byte* block, float* values) {
    const float scale = decode_value<Format::f16>(block);
    const float minimum = format.has_minimum ? decode_value<Format::f16>(block + 2) : 0.0F;
    for (int i = 0; i < kQuantBlock; ++i) {
        values[i] = scale * static_cast<float>(level_at(format, block, i)) + minimum;
    }
}

// Without a minimum, the value of greatest magnitude takes the level of greatest magnitude.
float block_scale(const FormatInfo& format, float lowest, float highest) {
    if (format.has_minimum) return (highest - lowest) / static_cast<float>((1 << format.code_bits) - 1);
    const float extreme = -lowest > highest ? lowest : highest;
    if (format.code_bits == 8) return std::abs(extreme) / 127;
    return extreme / static_cast<float>(format.is_non_linear ? kIq4Levels[0] : -format.zero_code);
}

int nearest_code(const FormatInfo& format, float level) {
    if (format.is_non_linear) {
        const auto closer = [&](float a, float b) { return std::abs(a - level) < std::abs(b - level); };
        return static_cast<int>(std::ranges::min_element(kIq4Levels, closer) - kIq4Levels.begin());
    }
    const auto code = static_cast<int>(std::lrint(level)) + format.zero_code;
    return format.code_bits == 8 ? std::clamp(code, -127, 127)
                                 : std::clamp(code, 0, (1 << format.code_bits) - 1);
}

void encode_block(const FormatInfo& format, const float* values, std::byte* block) {
    const auto [lowest, highest] = std::minmax_element(values, values + kQuantBlock);
    const float scale = block_scale(format, *lowest, *highest);
    const float minimum = format.has_minimum ? *lowest : 0.0F;
    const bool has_nan =
        std::any_of(values, values + kQuantBlock, [](float value) { return std::isnan(value); });
    std::fill_n(block, format.block_bytes, std::byte{0});
    write_unaligned(block, float_to_f16(has_nan ? NAN : scale));
    if (has_nan || !std::isfinite(scale)) return;
    if (format.has_minimum) write_unaligned(block + 2, float_to_f16(minimum));

    std::byte* codes = block + format.codes_offset();
    for (int i = 0; i < kQuantBlock; ++i) {
        const int code = nearest_code(format, scale == 0 ? 0.0F : (values[i] - minimum) / scale);
        if (format.code_bits == 8) {
            write_unaligned(codes + i, static_cast<int8_t>(code));
            continue;
        }
        codes[i % kHalfBlock] |= static_cast<std::byte>((code & 0xf) << (i / kHalfBlock * 4));
        if (code > 0xf) block[format.fifth_bits_offset() + i / 8] |= static_cast<std::byte>(1 << (i % 8));
    }
}

template <Format F>
void encode_value(float value, std::byte* target) {
    if constexpr (F == Format::f32) {
        write_unaligned(target, value);
    } else if constexpr (F == Format::f16) {
        write_unaligned(target, float_to_f16(value));
    } else if constexpr (F == Format::bf16) {
        write_unaligned(target, float_to_bf16(value));
    } else if constexpr (F == Format::f8_e4m3) {
        write_unaligned(target, float_to_f8(value));
    } else if constexpr (F == Format::boolean) {
        write_unaligned(target, static_cast<uint8_t>(value != -kInfinity));
    } else {
        static_assert(F == Format::i32 || F == Format::i64, "this format has no encoder");
        write_unaligned(target, static_cast<std::conditional_t<F == Format::i32, int32_t, int64_t>>(value));
    }
}

template <Format F>
void decode_blocks(const std::byte* source, int64_t stride, int64_t count, float* values) {
    constexpr int64_t kValues = info(F).block_values;
    for (int64_t i = 0; i < count / kValues; ++i) {
        if constexpr (has(F, trait::kScalar)) {
            values[i] = decode_value<F>(source + i * stride);
        } else if constexpr (has(F, trait::kCodes)) {
            decode_block(info(F), source + i * stride, values + i * kValues);
        } else {
            BlockCodec<F>::decode(source + i * stride, values + i * kValues);
        }
    }
}

template <Format F>
void encode_blocks(const float* values, int64_t count, std::byte* target, int64_t stride) {
    if constexpr (has(F, trait::kCodes)) {
        for (int64_t i = 0; i < count / kQuantBlock; ++i)
            encode_block(info(F), values + i * kQuantBlock, target + i * stride);
    } else if (constexpr int64_t kBytes = info(F).block_bytes; stride == kBytes) {
        // With the stride fixed, the compiler vectorizes the loop.
        for (int64_t i = 0; i < count; ++i) encode_value<F>(values[i], target + i * kBytes);
    } else {
        for (int64_t i = 0; i < count; ++i) encode_value<F>(values[i], target + i * stride);
    }
}

}  // namespace

void decode_row(Format format, const std::byte* source, int64_t stride, int64_t count, float* values) {
    visit_format<kFormats>(format,
                           [&](auto tag) { decode_blocks<tag.value>(source, stride, count, values); });
}

void encode_row(Format format, const float* values, int64_t count, std::byte* target, int64_t stride) {
    static_assert(kFormatsWith<trait::kCache | trait::kBlocks>.empty(), "a cache's format needs an encoder");
    if (format == Format::f32 && stride == sizeof(float)) {
        std::memcpy(target, values, static_cast<size_t>(count) * sizeof(float));
        return;
    }
    visit_format<kFormatsWith<0, trait::kBlocks>>(
        format, [&](auto tag) { encode_blocks<tag.value>(values, count, target, stride); });
}

}  // namespace tilewise
