// Everything that the kernels use from outside. An instruction set's file includes this before it changes the
// compiler's target, and uses no -m flags, so that shared inline functions stay baseline code: otherwise the
// linker could hand an AVX-512 copy of one to a processor without it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <type_traits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "backends/cpu/kernel_set.h"
#include "backends/cpu/key_walker.h"
#include "core/formats/codebooks.h"

#define TILEWISE_PRAGMA(words) _Pragma(#words)

#ifdef __clang__
#define TILEWISE_BEGIN_TARGET(features) \
    TILEWISE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TILEWISE_END_TARGET TILEWISE_PRAGMA(clang attribute pop)
#else
#define TILEWISE_BEGIN_TARGET(features) \
    TILEWISE_PRAGMA(GCC push_options) TILEWISE_PRAGMA(GCC target(features))
#define TILEWISE_END_TARGET TILEWISE_PRAGMA(GCC pop_options)
#endif

// A tile of accumulators lives in registers only if every loop over it is unrolled. With a sanitizer's checks
// in each copy, that would take minutes to compile.
#ifdef TILEWISE_SANITIZED
#define TILEWISE_UNROLL TILEWISE_PRAGMA(GCC unroll 1)
#else
#define TILEWISE_UNROLL TILEWISE_PRAGMA(GCC unroll 32)
#endif
#define TILEWISE_INLINE inline __attribute__((always_inline))
