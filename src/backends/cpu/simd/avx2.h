#pragma once

#include "backends/cpu/simd/vector.h"

namespace tilewise::cpu::TILEWISE_ISA {

TILEWISE_INLINE Floats load_f16(const void* source) { return _mm256_cvtph_ps(load_as<__m128i>(source)); }

TILEWISE_INLINE Floats splat_f16(const void* source) {
    return _mm256_cvtph_ps(_mm_set1_epi16(load_as<int16_t>(source)));
}

TILEWISE_INLINE Floats load_bf16(const void* source) {
    return Floats(Words(_mm256_cvtepu16_epi32(load_as<__m128i>(source))) << 16);
}

TILEWISE_INLINE Ints load_i8(const void* source) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(source))));
}

TILEWISE_INLINE Ints look_up(const int8_t* table, Ints indices) {
    const __m256i levels = _mm256_broadcastsi128_si256(load_as<__m128i>(table));
    return Ints(Words(_mm256_shuffle_epi8(levels, __m256i(indices))) << 24) >> 24;
}

TILEWISE_INLINE uint64_t lane_bits(Ints condition) {
    return static_cast<uint32_t>(_mm256_movemask_ps(__m256(condition)));
}

}  // namespace tilewise::cpu::TILEWISE_ISA
