#pragma once

#include "backends/cpu/simd/vector.h"

namespace tilewise::cpu::TILEWISE_ISA {

// The unmasked intrinsics compile to the same code, but trip GCC 12's warning on uninitialized values.
constexpr __mmask16 kAllLanes = 0xffff;

TILEWISE_INLINE Floats load_f16(const void* source) {
    return _mm512_maskz_cvtph_ps(kAllLanes, load_as<__m256i>(source));
}

TILEWISE_INLINE Floats splat_f16(const void* source) {
    return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_set1_epi16(load_as<int16_t>(source)));
}

TILEWISE_INLINE Floats load_bf16(const void* source) {
    return Floats(Words(_mm512_maskz_cvtepu16_epi32(kAllLanes, load_as<__m256i>(source))) << 16);
}

TILEWISE_INLINE Ints load_i8(const void* source) {
    return Ints(_mm512_maskz_cvtepi8_epi32(kAllLanes, load_as<__m128i>(source)));
}

TILEWISE_INLINE Ints look_up(const int8_t* table, Ints indices) {
    return Ints(_mm512_maskz_permutexvar_epi32(kAllLanes, __m512i(indices), __m512i(load_i8(table))));
}

TILEWISE_INLINE uint64_t lane_bits(Ints condition) { return _mm512_movepi32_mask(__m512i(condition)); }

}  // namespace tilewise::cpu::TILEWISE_ISA
