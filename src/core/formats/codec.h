// The reference conversions between floats and every format. `stride` is the bytes from one block to the
// next.
#pragma once

#include "core/arithmetic.h"
#include "core/formats/format.h"
#include "core/formats/half.h"

namespace tilewise {

// One value of a scalar format. A boolean is the additive mask that it stands for: 0 or -inf.
template <Format F>
float decode_value(const std::byte* source) {
    if constexpr (F == Format::f32) {
        return read_unaligned<float>(source);
    } else if constexpr (F == Format::f16) {
        return f16_to_float(read_unaligned<uint16_t>(source));
    } else if constexpr (F == Format::bf16) {
        return bf16_to_float(read_unaligned<uint16_t>(source));
    } else if constexpr (F == Format::f8_e4m3) {
        return f8_to_float(read_unaligned<uint8_t>(source));
    } else if constexpr (F == Format::boolean) {
        return *source == std::byte{0} ? -kInfinity : 0.0F;
    } else {
        static_assert(F == Format::i32 || F == Format::i64, "this format has no decoder");
        return static_cast<float>(
            read_unaligned<std::conditional_t<F == Format::i32, int32_t, int64_t>>(source));
    }
}

inline float decode_value(Format format, const std::byte* source) {
    return visit_format<kFormatsWith<trait::kScalar>>(
        format, [=](auto tag) { return decode_value<tag.value>(source); });
}

void decode_row(Format format, const std::byte* source, int64_t stride, int64_t count, float* values);

// Not for the layout `blocks`, which only weights have.
void encode_row(Format format, const float* values, int64_t count, std::byte* target, int64_t stride);

}  // namespace tilewise
