// No intrinsics: the compiler maps these to whatever the baseline has, at any width.
#pragma once

#include "backends/cpu/simd/vector.h"

namespace tilewise::cpu::TILEWISE_ISA {

TILEWISE_INLINE Words load_u16(const void* source) {
    using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));
    return __builtin_convertvector(load_as<Halves>(source), Words);
}

// As f16_to_float.
TILEWISE_INLINE Floats load_f16(const void* source) {
    const Words halves = load_u16(source);
    const Ints magnitude = Ints(halves & 0x7fffU);
    const Ints normal = ((magnitude << 13) + ((127 - 15) << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
    const Floats value = select(magnitude < 0x0400, to_floats(magnitude) * 0x1p-24F, Floats(normal));
    return Floats(Words(value) | ((halves & 0x8000U) << 16));
}

TILEWISE_INLINE Floats splat_f16(const void* source) {
    return splat(f16_to_float(load_as<uint16_t>(source)));
}

TILEWISE_INLINE Floats load_bf16(const void* source) { return Floats(load_u16(source) << 16); }

TILEWISE_INLINE Ints load_i8(const void* source) {
    using Bytes = int8_t __attribute__((vector_size(kLanes)));
    return __builtin_convertvector(load_as<Bytes>(source), Ints);
}

TILEWISE_INLINE Ints look_up(const int8_t* table, Ints indices) {
    Ints found{};
    for (int lane = 0; lane < kLanes; ++lane) found[lane] = int32_t{table[indices[lane]]};
    return found;
}

TILEWISE_INLINE uint64_t lane_bits(Ints condition) {
    uint32_t bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) bits |= static_cast<uint32_t>(condition[lane]) & (1U << lane);
    return bits;
}

}  // namespace tilewise::cpu::TILEWISE_ISA
