// Vector decoding of every format to float32.
#pragma once

#include "backends/cpu/kernels/unroll.h"

namespace tilewise::cpu::TILEWISE_ISA {

template <Format F>
constexpr int64_t kBlockBytes = info(F).block_bytes;

// Values [index, index + kLanes) of a packed row that is not quantized. As decode_value.
template <Format F>
TILEWISE_INLINE Floats load_values(const std::byte* row, int64_t index) {
    const std::byte* source = row + index * kBlockBytes<F>;
    if constexpr (F == Format::f16) return load_f16(source);
    if constexpr (F == Format::bf16) return load_bf16(source);
    if constexpr (F == Format::boolean) return select(load_i8(source) == 0, splat(-kInfinity), Floats{});
    if constexpr (F == Format::f32) return load_as<Floats>(source);
}

// 16 where the bit is set, and 0 elsewhere.
TILEWISE_INLINE Bytes16 fifth_bits(const std::byte* two_bytes) {
    using Pair = uint64_t __attribute__((vector_size(16)));
    constexpr uint64_t kEveryByte = 0x0101010101010101;
    const Pair spread{std::to_integer<uint64_t>(two_bytes[0]) * kEveryByte,
                      std::to_integer<uint64_t>(two_bytes[1]) * kEveryByte};
    return Bytes16(Bytes16(spread & 0x8040201008040201) != 0) & 16;
}

template <Format F>
TILEWISE_INLINE void unpack_levels(const std::byte* block, Bytes16 (&levels)[2]) {
    constexpr FormatInfo kInfo = info(F);
    const auto codes = load_as<Bytes16>(block + kInfo.codes_offset());
    levels[0] = codes & 15;
    levels[1] = codes >> 4;
    TILEWISE_UNROLL
    for (int64_t half = 0; half < 2; ++half) {
        if constexpr (kInfo.code_bits == 5)
            levels[half] |= fifth_bits(block + kInfo.fifth_bits_offset() + 2 * half);
        if constexpr (kInfo.levels != nullptr)
            levels[half] = look_up(load_as<Bytes16>(kInfo.levels), levels[half]);
        levels[half] -= static_cast<uint8_t>(kInfo.zero_code);
    }
}

template <Format F>
TILEWISE_INLINE void widen_block(const std::byte* block, float* values) {
    constexpr FormatInfo kInfo = info(F);
    Bytes16 unpacked[2];
    const std::byte* levels = block + kInfo.codes_offset();
    if constexpr (kInfo.code_bits != 8) {
        unpack_levels<F>(block, unpacked);
        levels = reinterpret_cast<const std::byte*>(unpacked);
    }
    const Floats scale = splat_f16(block);
    const Floats minimum = kInfo.has_minimum ? splat_f16(block + 2) : Floats{};
    TILEWISE_UNROLL
    for (int i = 0; i < kQuantBlock; i += kLanes) {
        const Floats scaled = to_floats(load_i8(levels + i)) * scale;
        store(values + i, kInfo.has_minimum ? scaled + minimum : scaled);
    }
}

template <Format F>
void widen_packed(const std::byte* row, int64_t /*stride*/, int64_t count, float* values) {
    if constexpr (info(F).quantized()) {
        for (int64_t i = 0; i < count; i += kQuantBlock, row += kBlockBytes<F>)
            widen_block<F>(row, values + i);
    } else {
        int64_t i = 0;
        for (; i + kLanes <= count; i += kLanes) store(values + i, load_values<F>(row, i));
        for (; i < count; ++i) values[i] = decode_value(F, row + i * kBlockBytes<F>);
    }
}

template <Format F>
void widen_strided(const std::byte* row, int64_t stride, int64_t count, float* values) {
    decode_row(F, row, stride, count, values);
}

// Decodes stretches of one tensor's rows, touching no byte beyond them.
class Widener {
public:
    explicit Widener(const Tensor& tensor) : stride_(tensor.stride[3]) {
        const bool packed = stride_ == info(tensor.format).block_bytes;
        choose(tensor.format, packed || (tensor.has_packed_rows() && info(tensor.format).quantized()),
               std::make_index_sequence<kFormats.size()>());
    }

    void operator()(const std::byte* source, int64_t count, float* values) const {
        widen_(source, stride_, count, values);
    }

private:
    template <size_t... Index>
    void choose(Format format, bool packed, std::index_sequence<Index...> /*formats*/) {
        with_format<static_cast<Format>(Index)...>(
            format, [&](auto f) { widen_ = packed ? widen_packed<f.value> : widen_strided<f.value>; });
    }

    int64_t stride_;
    void (*widen_)(const std::byte*, int64_t, int64_t, float*) = nullptr;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
