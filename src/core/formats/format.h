// The number formats, and the layout of their bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

namespace tilewise {

// After the indices come the formats that only weights have; weight_blocks.h has their layouts.
enum class Format {
    f32,
    f16,
    bf16,
    boolean,
    q8_0,
    q4_0,
    q4_1,
    q5_0,
    q5_1,
    iq4_nl,
    f8_e4m3,
    i32,
    i64,
    mxfp4,
    q4_k,
    q5_k,
    q6_k
};

constexpr int kQuantBlock = 32;
constexpr int kSuperBlock = 256;

// A quantized block is an f16 scale, an f16 minimum if it has one, 32 fifth bits if it has them, and then
// the codes. Four-bit codes hold value i in the low half of byte i, and value i + 16 in the high half.
// A value is scale * level + minimum, where the level is code - zero_code, or looked up.
struct FormatInfo {
    std::string_view name;
    int block_values;
    int block_bytes;
    int code_bits = 0;
    int zero_code = 0;
    bool has_minimum = false;
    const int8_t* levels = nullptr;

    constexpr bool quantized() const { return block_values > 1; }
    // Of a value, or of a block's f16 scale.
    constexpr int alignment() const { return quantized() ? 2 - block_bytes % 2 : block_bytes; }
    constexpr int fifth_bits_offset() const { return has_minimum ? 4 : 2; }
    constexpr int codes_offset() const { return fifth_bits_offset() + (code_bits == 5 ? 4 : 0); }
};

inline constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};

// In the order of Format.
inline constexpr std::array kFormats{
    FormatInfo{"f32", 1, 4},
    FormatInfo{"f16", 1, 2},
    FormatInfo{"bf16", 1, 2},
    FormatInfo{"bool", 1, 1},
    FormatInfo{"q8_0", kQuantBlock, 34, 8},
    FormatInfo{"q4_0", kQuantBlock, 18, 4, 8},
    FormatInfo{"q4_1", kQuantBlock, 20, 4, 0, true},
    FormatInfo{"q5_0", kQuantBlock, 22, 5, 16},
    FormatInfo{"q5_1", kQuantBlock, 24, 5, 0, true},
    FormatInfo{"iq4_nl", kQuantBlock, 18, 4, 0, false, kIq4Levels.data()},
    FormatInfo{"f8_e4m3", 1, 1},
    FormatInfo{"i32", 1, 4},
    FormatInfo{"i64", 1, 8},
    FormatInfo{"mxfp4", kQuantBlock, 17},
    FormatInfo{"q4_k", kSuperBlock, 144},
    FormatInfo{"q5_k", kSuperBlock, 176},
    FormatInfo{"q6_k", kSuperBlock, 210},
};

inline constexpr std::array kCacheFormats{Format::f32,    Format::f16,    Format::bf16, Format::q8_0,
                                          Format::q4_0,   Format::q4_1,   Format::q5_0, Format::q5_1,
                                          Format::iq4_nl, Format::f8_e4m3};

inline constexpr std::array kWeightFormats{Format::f32,  Format::f16,  Format::bf16,  Format::q8_0,
                                           Format::q4_0, Format::q5_0, Format::mxfp4, Format::q4_k,
                                           Format::q5_k, Format::q6_k};

constexpr const FormatInfo& info(Format format) { return kFormats[static_cast<size_t>(format)]; }

constexpr bool is_float(Format format) {
    return format == Format::f32 || format == Format::f16 || format == Format::bf16;
}

constexpr bool is_index(Format format) { return format == Format::i32 || format == Format::i64; }

constexpr bool is_for_weights_only(Format format) { return format > Format::i64; }

constexpr int64_t packed_bytes(Format format, int64_t values) {
    return values / info(format).block_values * info(format).block_bytes;
}

template <class T>
T read_unaligned(const std::byte* source) {
    T value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

template <class T>
void write_unaligned(std::byte* target, T value) {
    std::memcpy(target, &value, sizeof value);
}

}  // namespace tilewise
