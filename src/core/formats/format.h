// The number formats of table.h, the layout of their bytes, and the lists that follow from their traits.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "core/device.h"
#include "core/formats/table.h"

namespace tilewise {

// A format's value is its tilewise_type.
#define TILEWISE_ENUMERATOR(id, NAME, number, ...) id = (number),
enum class Format { TILEWISE_FORMATS(TILEWISE_ENUMERATOR) };
#undef TILEWISE_ENUMERATOR

using FormatTraits = unsigned;
namespace trait {
// The roles that a row lists.
constexpr FormatTraits kFloat = 1 << 0;  // any op's inputs and outputs
constexpr FormatTraits kQuery = 1 << 1;  // queries and new tokens
constexpr FormatTraits kMask = 1 << 2;
constexpr FormatTraits kCache = 1 << 3;
constexpr FormatTraits kWeights = 1 << 4;
constexpr FormatTraits kIndex = 1 << 5;
// These follow from the row's other columns.
constexpr FormatTraits kScalar = 1 << 6;
constexpr FormatTraits kCodes = 1 << 7;
constexpr FormatTraits kBlocks = 1 << 8;
constexpr FormatTraits kOnVulkan = 1 << 9;
constexpr FormatTraits kOnCuda = 1 << 10;
}  // namespace trait

constexpr int kQuantBlock = 32;
constexpr int kSuperBlock = 256;

inline constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};

struct FormatInfo {
    FormatTraits traits;
    int block_values;
    int block_bytes;

    // Only of the layout `codes`.
    int code_bits = 0;
    int zero_code = 0;
    bool has_minimum = false;
    bool is_non_linear = false;

    std::string_view name;
    std::string_view ggml_name;  // empty if ggml lacks it
    int ggml_type = -1;

    constexpr bool quantized() const { return block_values > 1; }
    // Of a value, or of a block's f16 scale.
    constexpr int alignment() const { return quantized() ? 2 - block_bytes % 2 : block_bytes; }
    constexpr int fifth_bits_offset() const { return has_minimum ? 4 : 2; }
    constexpr int codes_offset() const { return fifth_bits_offset() + (code_bits == 5 ? 4 : 0); }
};

// The words of the table.
namespace format_table {
using namespace trait;

constexpr FormatInfo scalar(int bytes) { return {kScalar, 1, bytes}; }

// 32 values: an f16 scale, an f16 minimum if it is affine, 32 fifth bits if it has them, and then the codes.
// Four-bit codes hold value i in the low half of byte i, and value i + 16 in the high half. A value is
// scale * level + minimum, where the level is code - zero_code, or kIq4Levels[code] if it is non-linear.
enum Levels { kSymmetric, kAffine, kNonLinear };
constexpr FormatInfo codes(int bits, Levels levels) {
    const int zero_code = levels == kSymmetric && bits < 8 ? 1 << (bits - 1) : 0;
    const int bytes = (levels == kAffine ? 4 : 2) + kQuantBlock * bits / 8;
    return {kCodes, kQuantBlock, bytes, bits, zero_code, levels == kAffine, levels == kNonLinear};
}

// A layout of its own, which weight_blocks.h defines.
constexpr FormatInfo blocks(int values, int bytes) { return {kBlocks, values, bytes}; }

enum Decodes { NO, YES };
constexpr FormatInfo row(std::string_view id, std::string_view ggml_name, int ggml_type, FormatInfo format,
                         FormatTraits roles, Decodes vulkan, Decodes cuda) {
    format.traits |= roles | (vulkan == YES ? kOnVulkan : 0) | (cuda == YES ? kOnCuda : 0);
    format.name = id == "boolean" ? "bool" : id;
    format.ggml_name = ggml_name;
    format.ggml_type = ggml_type;
    return format;
}

#define TILEWISE_ROW(id, NAME, number, ...) rows.at((number)-1) = row(#id, __VA_ARGS__);
#define TILEWISE_ID(id, ...) Format::id,
inline constexpr std::array kIds{TILEWISE_FORMATS(TILEWISE_ID)};
inline constexpr auto kRows = [] {
    std::array<FormatInfo, kIds.size()> rows{};
    TILEWISE_FORMATS(TILEWISE_ROW)
    return rows;
}();
#undef TILEWISE_ROW
#undef TILEWISE_ID
}  // namespace format_table

constexpr const FormatInfo& info(Format format) {
    return format_table::kRows[static_cast<size_t>(format) - 1];
}

// Whether it has all of `wanted`, and none of `unwanted`.
constexpr bool has(Format format, FormatTraits wanted, FormatTraits unwanted = 0) {
    return (info(format).traits & (wanted | unwanted)) == wanted;
}

template <FormatTraits Wanted, FormatTraits Unwanted = 0>
inline constexpr auto kFormatsWith = [] {
    constexpr auto kMatches = [](Format format) { return has(format, Wanted, Unwanted); };
    std::array<Format, std::count_if(format_table::kIds.begin(), format_table::kIds.end(), kMatches)> found{};
    std::copy_if(format_table::kIds.begin(), format_table::kIds.end(), found.begin(), kMatches);
    return found;
}();

inline constexpr auto kFormats = kFormatsWith<0>;
inline constexpr auto kCacheFormats = kFormatsWith<trait::kCache>;
inline constexpr auto kWeightFormats = kFormatsWith<trait::kWeights>;

constexpr bool is_float(Format format) { return has(format, trait::kFloat); }
constexpr bool is_index(Format format) { return has(format, trait::kIndex); }

constexpr bool decodes(Device device, Format format) {
    switch (device) {
        case Device::vulkan: return has(format, trait::kOnVulkan);
        case Device::cuda: return has(format, trait::kOnCuda);
        case Device::cpu: break;
    }
    return true;
}

template <Format F>
using FormatTag = std::integral_constant<Format, F>;

// Returns body(FormatTag<format>()). The body is compiled for each of `Formats`, so it cannot lack one. The
// op's checks must have refused any other format.
template <const auto& Formats, size_t Index = 0, class Body>
[[gnu::always_inline]] inline auto visit_format(Format format, Body&& body) {
    // NOLINTBEGIN(readability-redundant-parentheses): Clang itself puts them around `Formats`
    // NOLINTBEGIN(readability-redundant-parentheses): there are none.
    if (format == Formats[Index]) return body(FormatTag<Formats[Index]>());
    if constexpr (Index + 1 < Formats.size()) return visit_format<Formats, Index + 1>(format, body);
    // NOLINTEND(readability-redundant-parentheses)
    // NOLINTEND(readability-redundant-parentheses)
    std::abort();
}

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
