// Reads and writes the formats that are not quantized, one value or eight at a time.
#pragma once

#include "backends/cuda/kernels/warp.h"
#include "core/formats/half.h"

namespace tilewise::cuda {

struct Eight {
    float values[8];
};

// As f8_to_float, with the device's own conversion of halves.
TILEWISE_DEVICE float widen_byte(Format format, uint32_t code) {
    if (format == Format::boolean) return code == 0 ? -kInfinity : 0.0F;
    const uint32_t half = (code & 0x80U) << 8 | (code & 0x7fU) << 7;
    return 256 * ptx::unpack<Format::f16>((code & 0x7fU) == 0x7fU ? 0x7e00U : half);
}

TILEWISE_DEVICE float widen_half(Format format, uint32_t bits) {
    return format == Format::f16 ? ptx::unpack<Format::f16>(bits) : ptx::unpack<Format::bf16>(bits);
}

TILEWISE_DEVICE float value_at(const jobs::View& view, const std::byte* row, int64_t index) {
    const std::byte* source = row + index * view.strides[3];
    if (view.block_bytes == 4) return load<float>(source);
    if (view.block_bytes == 2) return widen_half(view.format, load<uint16_t>(source));
    return widen_byte(view.format, load<uint8_t>(source));
}

TILEWISE_DEVICE float value_or(const jobs::View& view, int batch, int head, float absent) {
    return view.data != nullptr ? value_at(view, view.row(0, 0, batch), head) : absent;
}

TILEWISE_DEVICE Eight widen_bytes(Format format, uint64_t codes) {
    Eight eight;
    unrolled<8>([&](int i) { eight.values[i] = widen_byte(format, codes >> (8 * i) & 0xffU); });
    return eight;
}

template <Format kHalf>
TILEWISE_DEVICE Eight widen_chunk(const Chunk& chunk) {
    Eight eight;
    unrolled<8>([&](int i) { eight.values[i] = ptx::unpack<kHalf>(chunk.words[i / 2] >> (i % 2 * 16)); });
    return eight;
}

template <Format kHalf>
TILEWISE_DEVICE Chunk narrow_to_chunk(const Eight& eight) {
    Chunk chunk;
    TILEWISE_UNROLL
    for (int i = 0; i < 4; ++i)
        chunk.words[i] = ptx::pack<kHalf>(eight.values[2 * i], eight.values[2 * i + 1]);
    return chunk;
}

struct alignas(16) Quad {
    float values[4];
};

TILEWISE_DEVICE Eight load_floats(const std::byte* source) {
    const Quad quads[2] = {load<Quad>(source), load<Quad>(source + sizeof(Quad))};
    Eight eight;
    unrolled<8>([&](int i) { eight.values[i] = quads[i / 4].values[i % 4]; });
    return eight;
}

TILEWISE_DEVICE void store_floats(std::byte* target, const Eight& eight) {
    const float* values = eight.values;
    at<Quad>(target) = {{values[0], values[1], values[2], values[3]}};
    at<Quad>(target + sizeof(Quad)) = {{values[4], values[5], values[6], values[7]}};
}

// Loads a row's values from `first`, a multiple of 8. What lies past the row's end is zero.
TILEWISE_DEVICE Eight load_eight_values(const jobs::View& view, const std::byte* row, int first) {
    Eight eight{};
    if (first >= view.size) return eight;
    if (view.alignment == 16 && first <= view.size - 8) {
        if (view.format == Format::f16)
            return widen_chunk<Format::f16>(load<Chunk>(row + int64_t{2} * first));
        if (view.format == Format::bf16)
            return widen_chunk<Format::bf16>(load<Chunk>(row + int64_t{2} * first));
        if (view.format == Format::f32) return load_floats(row + int64_t{4} * first);
        return widen_bytes(view.format, load<uint64_t>(row + first));
    }
    TILEWISE_NO_UNROLL
    for (int i = 0; i < 8; ++i)
        shift_in(eight.values, i < view.size - first ? value_at(view, row, first + i) : 0.0F);
    return eight;
}

TILEWISE_DEVICE void store_value(const jobs::View& view, std::byte* row, int64_t index, float value) {
    std::byte* target = row + index * view.strides[3];
    if (view.format == Format::f32) {
        at<float>(target) = value;
    } else if (view.format == Format::f8_e4m3) {
        at<uint8_t>(target) = float_to_f8(value);
    } else {
        at<uint16_t>(target) =
            static_cast<uint16_t>(view.format == Format::f16 ? ptx::pack<Format::f16>(value, 0)
                                                             : ptx::pack<Format::bf16>(value, 0));
    }
}

// The view must be f32, f16 or bf16.
TILEWISE_DEVICE void store_eight_values(const jobs::View& view, std::byte* row, int first, Eight eight) {
    if (view.alignment == 16 && first <= view.size - 8) {
        if (view.format == Format::f32) return store_floats(row + int64_t{4} * first, eight);
        at<Chunk>(row + int64_t{2} * first) = view.format == Format::f16
                                                  ? narrow_to_chunk<Format::f16>(eight)
                                                  : narrow_to_chunk<Format::bf16>(eight);
        return;
    }
    TILEWISE_NO_UNROLL
    for (int i = 0; i < 8 && i < view.size - first; ++i) {
        store_value(view, row, first + i, eight.values[0]);
        shift_in(eight.values, 0.0F);
    }
}

TILEWISE_DEVICE float largest_magnitude(const Eight& eight, float so_far) {
    TILEWISE_UNROLL
    for (const float value : eight.values) so_far = fmaxf(so_far, fabsf(value));
    return so_far;
}

}  // namespace tilewise::cuda
