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

TILEWISE_INLINE void store_i8(void* target, Ints values) {
    _mm_storeu_si128(static_cast<__m128i*>(target), _mm512_maskz_cvtsepi32_epi8(kAllLanes, __m512i(values)));
}

TILEWISE_INLINE Words load_quads(const std::byte* const* rows, int64_t offset) {
    const auto quad = [&](int row) { return load_as<__m128i>(rows[row] + offset); };
    __m512i quads = _mm512_maskz_broadcast_i32x4(kAllLanes, quad(0));
    quads = _mm512_mask_broadcast_i32x4(quads, 0x00f0, quad(4));
    quads = _mm512_mask_broadcast_i32x4(quads, 0x0f00, quad(8));
    return Words(_mm512_mask_broadcast_i32x4(quads, 0xf000, quad(12)));
}

TILEWISE_INLINE Floats low_f16(Words words) {
    using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));
    return _mm512_maskz_cvtph_ps(kAllLanes, __m256i(__builtin_convertvector(words, Halves)));
}

TILEWISE_INLINE Words look_up_bytes(const int8_t* table, Words indices) {
    const __m512i tables = _mm512_maskz_broadcast_i32x4(kAllLanes, load_as<__m128i>(table));
    return Words(_mm512_shuffle_epi8(tables, __m512i(indices)));
}

TILEWISE_INLINE Shorts dot_pairs(Words unsigned_bytes, Words signed_bytes) {
    return Shorts(_mm512_maddubs_epi16(__m512i(unsigned_bytes), __m512i(signed_bytes)));
}

TILEWISE_INLINE Ints add_pairs(Shorts pairs) {
    return Ints(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi16(1)));
}

TILEWISE_INLINE Ints dot_signed_fours(Words a, Words b) {
    const __m512i flipped =
        _mm512_mask_sub_epi8(__m512i(b), _mm512_movepi8_mask(__m512i(a)), __m512i{}, __m512i(b));
    return add_pairs(dot_pairs(Words(_mm512_abs_epi8(__m512i(a))), Words(flipped)));
}

constexpr bool kHasShortDots = true;

TILEWISE_INLINE Words load_i8_as_shorts(const void* source) {
    return Words(_mm512_cvtepi8_epi16(load_as<__m256i>(source)));
}

TILEWISE_INLINE Ints dot_shorts(Ints sums, Words a, Words b) {
    return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
}

constexpr bool kHasBf16Dots = true;

// In assembly, so that the file's target can leave bf16 out and serve processors with and without it.
TILEWISE_INLINE Floats dot_bf16(Floats sums, Words a, Words b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

template <class Vector>
TILEWISE_INLINE void keep_in_register(Vector& vector) {
    asm("" : "+v"(vector));
}

}  // namespace tilewise::cpu::TILEWISE_ISA
