// Vector decoding of the scalar formats and those of `codes` to float32.
#pragma once

#include "backends/cpu/kernels/unroll.h"

namespace tilewise::cpu::TILEWISE_ISA {

template <Format F>
constexpr int64_t kBlockBytes = info(F).block_bytes;

TILEWISE_INLINE Floats load_f8(const std::byte* source) {
    const Ints code = load_i8(source);
    const Ints magnitude = code & 0x7f;
    const Ints normal = ((magnitude << 20) + ((127 - 7) << 23)) | (magnitude == 0x7f);
    const Floats value = select(magnitude < 8, to_floats(magnitude) * 0x1p-9F, Floats(normal));
    return Floats(Words(value) | (Words(code) & 0x80000000U));
}

// Values [index, index + kLanes) of a packed row that is not quantized. As decode_value.
template <Format F>
TILEWISE_INLINE Floats load_values(const std::byte* row, int64_t index) {
    const std::byte* source = row + index * kBlockBytes<F>;
    if constexpr (F == Format::f16) {
        return load_f16(source);
    } else if constexpr (F == Format::bf16) {
        return load_bf16(source);
    } else if constexpr (F == Format::boolean) {
        return select(load_i8(source) == 0, splat(-kInfinity), Floats{});
    } else if constexpr (F == Format::f8_e4m3) {
        return load_f8(source);
    } else {
        static_assert(F == Format::f32, "this format has no vector decoder");
        return load_as<Floats>(source);
    }
}

// Decodes a packed row in registers, from value `first` on. A quantized row is read to the end of that block.
template <Format F>
class VectorReader {
public:
    VectorReader() = default;
    TILEWISE_INLINE VectorReader(const std::byte* row, uint64_t first)
        : start_(row + first / kInfo.block_values * kInfo.block_bytes), first_(first % kInfo.block_values) {
        if constexpr (kInfo.quantized()) scale_ = splat_f16(start_);
        if constexpr (kInfo.has_minimum) minimum_ = splat_f16(start_ + 2);
    }

    TILEWISE_INLINE Floats operator[](int64_t vector) const {
        if constexpr (kInfo.quantized()) {
            const Floats scaled = to_floats(levels(first_ + vector * kLanes)) * scale_;
            return kInfo.has_minimum ? scaled + minimum_ : scaled;
        } else {
            return load_values<F>(start_, vector * kLanes);
        }
    }

private:
    static constexpr FormatInfo kInfo = info(F);

    TILEWISE_INLINE Ints levels(uint64_t index) const {
        constexpr int kHalf = kQuantBlock / 2;
        const std::byte* codes = start_ + kInfo.codes_offset();
        if constexpr (kInfo.code_bits == 8) return load_i8(codes + index);
        Ints code = (load_i8(codes + index % kHalf) >> (Ints{} + static_cast<int>(index / kHalf * 4))) & 15;
        if constexpr (kInfo.code_bits == 5) {
            code |= lanes_of(load_as<uint32_t>(start_ + kInfo.fifth_bits_offset()) >> index) & 16;
        }
        if constexpr (kInfo.is_non_linear) return look_up(kIq4Levels.data(), code);
        return code - kInfo.zero_code;
    }

    const std::byte* start_ = nullptr;
    uint64_t first_ = 0;
    Floats scale_{};
    Floats minimum_{};
};

// The vectors that one reader can give.
template <Format F>
constexpr int kBlockVectors = info(F).quantized() ? kQuantBlock / kLanes : 1;

template <Format F>
TILEWISE_INLINE void widen_block(const std::byte* block, float* values) {
    const VectorReader<F> reader(block, 0);
    Floats widened[kBlockVectors<F>];
    TILEWISE_UNROLL
    for (int v = 0; v < kBlockVectors<F>; ++v) widened[v] = reader[v];
    TILEWISE_UNROLL
    for (int64_t v = 0; v < kBlockVectors<F>; ++v) store(values + v * kLanes, widened[v]);
}

// Decodes stretches of one tensor's rows, touching no byte beyond them.
class Widener {
public:
    explicit Widener(const Tensor& tensor) : format_(tensor.format), stride_(tensor.stride[3]) {
        if (!has(format_, 0, kUnvectorized)) return;
        if (!info(format_).quantized() && stride_ != info(format_).block_bytes) return;
        visit_format<kFormatsWith<0, kUnvectorized>>(format_,
                                                     [&](auto format) { vectorized_ = widen<format.value>; });
    }

    // `size` values from each of `count` sources, into rows that start `pitch` values apart.
    void operator()(const std::byte* const* sources, int count, int64_t size, float* values,
                    int64_t pitch) const {
        if (vectorized_ != nullptr) return vectorized_(sources, count, size, stride_, values, pitch);
        for (int row = 0; row < count; ++row)
            decode_row(format_, sources[row], stride_, size, values + row * pitch);
    }

    void operator()(const std::byte* source, int64_t size, float* values) const {
        (*this)(&source, 1, size, values, 0);
    }

private:
    static constexpr FormatTraits kUnvectorized = trait::kIndex | trait::kBlocks;

    template <Format F>
    static void widen(const std::byte* const* sources, int count, int64_t size, int64_t stride, float* values,
                      int64_t pitch) {
        for (int index = 0; index < count; ++index, values += pitch) {
            const std::byte* row = sources[index];
            if constexpr (info(F).quantized()) {
                for (int64_t i = 0; i < size; i += kQuantBlock, row += stride)
                    widen_block<F>(row, values + i);
            } else {
                int64_t i = 0;
                const int64_t whole = size - size % kLanes;
                TILEWISE_PRAGMA(GCC unroll 4)
                for (; i < whole; i += kLanes) store(values + i, load_values<F>(row, i));
                for (; i < size; ++i) values[i] = decode_value<F>(row + i * kBlockBytes<F>);
            }
        }
    }

    Format format_;
    int64_t stride_;
    decltype(&widen<Format::f32>) vectorized_ = nullptr;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
