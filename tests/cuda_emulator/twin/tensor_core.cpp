#include "cuda_emulator/twin/tensor_core.h"

#include <bit>
#include <cstring>

#include "core/half.h"

// Products are exact, so all the clones give the same bits.
#ifdef __x86_64__
#define TILEWISE_CLONED __attribute__((target_clones("avx512f", "avx2", "default")))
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

// Unlike rounding toward zero, this overflows to infinity.
[[gnu::always_inline]] inline float cut(double sum) {
    constexpr uint64_t kExtraBits = (uint64_t{1} << 29) - 1;
    return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & ~kExtraBits));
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
    alignas(64) double left[4][64];
    for (int part = 0; part < 4; ++part) widen(half, a[part], left[part]);
    for (int tile = 0; tile < count; ++tile) {
        alignas(64) double right[16 * 8];
        widen(half, b[tile][0], right);
        widen(half, b[tile][1], right + 64);
        for (int row = 0; row < 16; ++row) {
            float* line = sums[tile][row / 8].at[row % 8];
#pragma omp simd simdlen(8)
            for (int column = 0; column < 8; ++column) {
                double sum = line[column];
#pragma GCC unroll 16
                for (int k = 0; k < 16; ++k) {
                    sum += left[row / 8 + k / 8 * 2][row % 8 * 8 + k % 8] * right[k * 8 + column];
                }
                line[column] = cut(sum);
            }
        }
    }
}

}  // namespace tilewise::cuda::emulator
