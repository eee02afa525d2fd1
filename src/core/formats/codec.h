// Scalar conversion between floats and every format. `stride` is the bytes from one block to the next.
#pragma once

#include "core/arithmetic.h"
#include "core/formats/format.h"
#include "core/formats/half.h"

namespace tilewise {

// One value of a format that is not quantized. A boolean is the additive mask that it stands for: 0 or -inf.
inline float decode_value(Format format, const std::byte* source) {
    switch (format) {
        case Format::f16: return f16_to_float(read_unaligned<uint16_t>(source));
        case Format::bf16: return bf16_to_float(read_unaligned<uint16_t>(source));
        case Format::f8_e4m3: return f8_to_float(read_unaligned<uint8_t>(source));
        case Format::boolean: return *source == std::byte{0} ? -kInfinity : 0.0F;
        default: return read_unaligned<float>(source);
    }
}

void decode_row(Format format, const std::byte* source, int64_t stride, int64_t count, float* values);

// Not for the formats that only weights have.
void encode_row(Format format, const float* values, int64_t count, std::byte* target, int64_t stride);

}  // namespace tilewise
