#include "cuda_emulator/twin/tensor_core.h"

#include <cstring>

#include "core/formats/half.h"

// Products are exact, so all the clones give the same bits.
#if defined(__x86_64__) && __GNUC__ >= 12
#define TILEWISE_CLONED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TILEWISE_CLONED
#endif

namespace tilewise::cuda::emulator {
namespace {

[[gnu::always_inline]] inline void widen(Format half, const Halves& narrow, double* wide) {
    uint16_t values[64];
    std::memcpy(values, narrow.at, sizeof values);
    if (half == Format::f16) {
        for (int index = 0; index < 64; ++index) wide[index] = f16_to_float(values[index]);
    } else {
        for (int index = 0; index < 64; ++index) wide[index] = bf16_to_float(values[index]);
    }
}

using Doubles = double __attribute__((vector_size(32), may_alias));
using Words = uint64_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(16), may_alias));

// Unlike rounding toward zero, this overflows to infinity.
[[gnu::always_inline]] inline Floats cut(const Doubles& sums) {
    constexpr uint64_t kExtraBits = (uint64_t{1} << 29) - 1;
    return __builtin_convertvector(reinterpret_cast<Doubles>(reinterpret_cast<Words>(sums) & ~kExtraBits),
                                   Floats);
}

// Four rows of 8 sums, whose rows of A start at `left`, and go on two squares further.
[[gnu::always_inline]] inline void multiply_rows(const double* left, const Doubles* right, Floats* sums) {
    Doubles wide[8];
    for (int part = 0; part < 8; ++part) {
        wide[part] = Doubles{sums[part][0], sums[part][1], sums[part][2], sums[part][3]};
    }
    for (int k = 0; k < 16; ++k) {
        for (int part = 0; part < 8; ++part) {
            wide[part] += left[k / 8 * 128 + part / 2 * 8 + k % 8] * right[2 * k + part % 2];
        }
    }
    for (int part = 0; part < 8; ++part) sums[part] = cut(wide[part]);
}

}  // namespace

Halves transposed(const Halves& matrix) {
    Halves result;
    for (int row = 0; row < 8; ++row) {
        for (int column = 0; column < 8; ++column) result.at[row][column] = matrix.at[column][row];
    }
    return result;
}

TILEWISE_CLONED void multiply(Format half, const Halves (&a)[4], const Halves (*b)[2], Sums (*sums)[2],
                              int count) {
    alignas(64) double left[4 * 64];
    for (int part = 0; part < 4; ++part) widen(half, a[part], left + 64 * part);
    for (int tile = 0; tile < count; ++tile) {
        alignas(64) double right[2 * 64];
        for (int part = 0; part < 2; ++part) widen(half, b[tile][part], right + 64 * part);
        for (int row = 0; row < 16; row += 4) {
            multiply_rows(left + 8 * row, reinterpret_cast<const Doubles*>(right),
                          reinterpret_cast<Floats*>(sums[tile][row / 8].at[row % 8]));
        }
    }
}

}  // namespace tilewise::cuda::emulator
