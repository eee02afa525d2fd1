#include "core/formats/codec.h"

#include <algorithm>
#include <cmath>

#include "core/formats/weight_blocks.h"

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
    return format.levels != nullptr ? format.levels[code] : code - format.zero_code;
}

void decode_block(const FormatInfo& format, const std::byte* block, float* values) {
    const float scale = decode_value(Format::f16, block);
    const float minimum = format.has_minimum ? decode_value(Format::f16, block + 2) : 0.0F;
    for (int i = 0; i < kQuantBlock; ++i) {
        values[i] = scale * static_cast<float>(level_at(format, block, i)) + minimum;
    }
}

// Without a minimum, the value of greatest magnitude takes the level of greatest magnitude.
float block_scale(const FormatInfo& format, float lowest, float highest) {
    if (format.has_minimum) return (highest - lowest) / static_cast<float>((1 << format.code_bits) - 1);
    const float extreme = -lowest > highest ? lowest : highest;
    if (format.code_bits == 8) return std::abs(extreme) / 127;
    return extreme / static_cast<float>(format.levels != nullptr ? format.levels[0] : -format.zero_code);
}

int nearest_code(const FormatInfo& format, float level) {
    if (format.levels != nullptr) {
        const auto closer = [&](float a, float b) { return std::abs(a - level) < std::abs(b - level); };
        return static_cast<int>(std::min_element(format.levels, format.levels + 16, closer) - format.levels);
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

void encode_value(Format format, float value, std::byte* target) {
    switch (format) {
        case Format::f16: return write_unaligned(target, float_to_f16(value));
        case Format::bf16: return write_unaligned(target, float_to_bf16(value));
        case Format::f8_e4m3: return write_unaligned(target, float_to_f8(value));
        case Format::i32: return write_unaligned(target, static_cast<int32_t>(value));
        case Format::i64: return write_unaligned(target, static_cast<int64_t>(value));
        case Format::boolean: return write_unaligned(target, static_cast<uint8_t>(value != -kInfinity));
        default: return write_unaligned(target, value);
    }
}

}  // namespace

void decode_row(Format format, const std::byte* source, int64_t stride, int64_t count, float* values) {
    if (!info(format).quantized()) {
        for (int64_t i = 0; i < count; ++i) values[i] = decode_value(format, source + i * stride);
        return;
    }
    const int64_t size = info(format).block_values;
    for (int64_t block = 0; block < count / size; ++block) {
        if (is_for_weights_only(format)) {
            decode_weight_block(format, source + block * stride, values + block * size);
        } else {
            decode_block(info(format), source + block * stride, values + block * size);
        }
    }
}

void encode_row(Format format, const float* values, int64_t count, std::byte* target, int64_t stride) {
    if (format == Format::f32 && stride == sizeof(float)) {
        std::memcpy(target, values, static_cast<size_t>(count) * sizeof(float));
    } else if (format == Format::bf16 && stride == 2) {
        // With the format and stride fixed, the compiler vectorizes the loop.
        for (int64_t i = 0; i < count; ++i) encode_value(Format::bf16, values[i], target + 2 * i);
    } else if (format == Format::f16 && stride == 2) {
        for (int64_t i = 0; i < count; ++i) write_unaligned(target + 2 * i, float_to_f16(values[i]));
    } else if (!info(format).quantized()) {
        for (int64_t i = 0; i < count; ++i) encode_value(format, values[i], target + i * stride);
    } else {
        for (int64_t block = 0; block < count / kQuantBlock; ++block) {
            encode_block(info(format), values + block * kQuantBlock, target + block * stride);
        }
    }
}

}  // namespace tilewise
