// Goes before a file of src/backends/cpu/isa/, whose intrinsics SIMDe then emulates. The file's kernels land
// in tilewise::cpu::simde, beside the real ones.
#pragma once

#include "backends/cpu/isa/prelude.h"

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

// SIMDe 0.7.4's alias takes four arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// It lacks the rest. The first two are other encodings of instructions that it has.
#undef _mm256_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

// Converts each half of `source` to eight lanes.
template <class Half, class Source, class Convert>
simde__m512i convert_halves(simde__mmask16 mask, Source source, Convert convert) {
    const auto halves = std::bit_cast<std::array<Half, 2>>(source);
    const simde__m512i low = simde_mm512_castsi256_si512(simde__m256i(convert(halves[0])));
    return simde_mm512_maskz_mov_epi32(mask,
                                       simde_mm512_inserti64x4(low, simde__m256i(convert(halves[1])), 1));
}

#define _mm512_maskz_cvtph_ps(mask, source) \
    simde__m512(                            \
        convert_halves<simde__m128i>(mask, source, [](auto half) { return simde_mm256_cvtph_ps(half); }))
#define _mm512_maskz_cvtepu16_epi32(mask, source) \
    convert_halves<simde__m128i>(mask, source, [](auto half) { return simde_mm256_cvtepu16_epi32(half); })
#define _mm512_maskz_cvtepi8_epi32(mask, source) \
    convert_halves<int64_t>(                     \
        mask, source, [](auto half) { return simde_mm256_cvtepi8_epi32(simde_mm_cvtsi64_si128(half)); })

#undef TILEWISE_BEGIN_TARGET
#undef TILEWISE_END_TARGET
#define TILEWISE_BEGIN_TARGET(features)
#define TILEWISE_END_TARGET

// Unrolled and inlined, tiles of emulated vectors take minutes to compile.
#undef TILEWISE_UNROLL
#undef TILEWISE_INLINE
#define TILEWISE_UNROLL TILEWISE_PRAGMA(GCC unroll 1)
#define TILEWISE_INLINE inline

#define cpu cpu::simde
