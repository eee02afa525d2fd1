// The one source of the matmul kernels. As kernels/all.h, it is compiled for each instruction set.
#pragma once

#include "backends/cpu/matmul/float_matmul.h"
#include "backends/cpu/matmul/inputs.h"
#include "backends/cpu/matmul/int8_matmul.h"

namespace tilewise::cpu::TILEWISE_ISA {

inline void multiply(const MatmulJob& job) {
    if (is_float(job.op.weights.format)) return multiply_float_weights(job);
    visit_format<kDecodedFormats>(job.op.weights.format, [&](auto format) {
        (job.tokens.size() <= kMaxGemvTokens ? gemv<format.value> : gemm<format.value>)(job);
    });
}

}  // namespace tilewise::cpu::TILEWISE_ISA
