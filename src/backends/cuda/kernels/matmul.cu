// Matmuls and expert matmuls, in f32. A warp decodes two rows of weights once for up to four tokens.
// The order of each sum is fixed, so a token gets the same bits in any batch.
#include "backends/cuda/kernels/quantized.h"
#include "backends/cuda/kernels/sequences.h"

namespace tilewise::cuda {

using jobs::kMatmulOutputs;
using jobs::kMatmulTokens;

TILEWISE_DEVICE Eight load_weights(const jobs::View& weights, const std::byte* row, int first) {
    if (weights.block_bytes <= 4) return load_eight_values(weights, row, first);
    Eight eight{};
    with_quantized<trait::kWeights>(weights.format, [&](auto tag) {
        eight = load_eight_codes<decltype(tag)::value>(weights, row, first);
    });
    return eight;
}

TILEWISE_DEVICE void multiply_rows(const jobs::Matmul& job, const std::byte* matrix, int first_output,
                                   int64_t token, int first_choice, int choices) {
    float sums[kMatmulTokens][kMatmulOutputs]{};
    TILEWISE_NO_UNROLL
    for (int64_t first = 8 * lane_index(); first < job.weights.size; first += 8 * kLanes) {
        Eight weights[kMatmulOutputs];
        TILEWISE_UNROLL
        for (int output = 0; output < kMatmulOutputs; ++output)
            weights[output] =
                load_weights(job.weights,
                             matrix + lesser<int64_t>(int64_t{first_output} + output, job.out.size - 1) *
                                          job.weights.strides[2],
                             static_cast<int>(first));
        TILEWISE_UNROLL
        for (int choice = 0; choice < kMatmulTokens; ++choice) {
            if (choice >= choices) break;
            const Eight x =
                load_eight_values(job.x, job.x.row(0, token, first_choice + choice), static_cast<int>(first));
            TILEWISE_UNROLL
            for (int i = 0; i < 8 * kMatmulOutputs; ++i)
                sums[choice][i / 8] =
                    fmaf(x.values[i % 8], weights[i / 8].values[i % 8], sums[choice][i / 8]);
        }
    }
    float own = 0;
    TILEWISE_UNROLL
    for (int cell = 0; cell < kMatmulTokens * kMatmulOutputs; ++cell) {
        if (cell / kMatmulOutputs >= choices) break;
        const float total = sum_lanes(sums[cell / kMatmulOutputs][cell % kMatmulOutputs]);
        if (cell == lane_index()) own = total;
    }
    const int choice = lane_index() / kMatmulOutputs;
    const int64_t output = int64_t{first_output} + lane_index() % kMatmulOutputs;
    if (choice < choices && output < job.out.size)
        store_value(job.out, job.out.row(0, token, first_choice + choice), output, own);
}

// Without experts, the tokens lie on the axis of the choices. Neighbouring warps share their weights.
TILEWISE_DEVICE void multiply(const jobs::Matmul& job) {
    const int at_once = job.experts.data != nullptr ? 1 : kMatmulTokens;
    const int64_t groups = ceil_div(job.choices, at_once);
    const int64_t pieces = groups * job.tokens * ceil_div(job.out.size, kMatmulOutputs);
    for (int64_t piece = grid_warp_index(); piece < pieces; piece += grid_warps()) {
        const int first_choice = static_cast<int>(piece % groups) * at_once;
        const int64_t token = piece / groups % job.tokens;
        const int first_output = static_cast<int>(piece / groups / job.tokens) * kMatmulOutputs;
        const RawIndex expert = raw_index(job.experts, token, first_choice);
        if (!expert.is_below(job.matrices)) {
            report(job.fault, Fault::experts);
            if (lane_index() < lesser(kMatmulOutputs, job.out.size - first_output))
                store_value(job.out, job.out.row(0, token, first_choice), first_output + lane_index(), NAN);
            continue;
        }
        multiply_rows(job, job.weights.row(0, expert.low, 0), first_output, token, first_choice,
                      lesser(at_once, job.choices - first_choice));
    }
}

TILEWISE_KERNEL(matmul, jobs::Matmul, kOpThreads, multiply)

}  // namespace tilewise::cuda
