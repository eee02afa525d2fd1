// Float weights times float32 inputs. The lanes run along the inputs, so the weights are read as they lie.
#pragma once

#include "backends/cpu/kernels/widen.h"
#include "backends/cpu/matmul/panel.h"

namespace tilewise::cpu::TILEWISE_ISA {

constexpr int kFloatRows = 4;
constexpr int kFloatTokens = kAccumulators / kFloatRows;
constexpr int64_t kFloatInputs = 1024;  // a tile's share of this many stays in the first-level cache

using FloatRows = std::array<const std::byte*, kFloatRows>;

template <Format F, int Tokens>
[[gnu::noinline]] void multiply_floats(const FloatRows& rows, const TokenRow* tokens, int64_t first_input,
                                       int64_t count, float* sums, WeightPrefetcher& prefetcher) {
    WeightPrefetcher ahead = prefetcher;
    const float* inputs[Tokens];
    TILEWISE_UNROLL
    for (int t = 0; t < Tokens; ++t)
        inputs[t] = reinterpret_cast<const float*>(tokens[t].inputs) + first_input;
    Floats dots[Tokens][kFloatRows] = {};
    for (int64_t i = 0; i < count; i += kLanes) {
        ahead.fetch<kBlockBytes<F> * kFloatRows * kLanes>();
        Floats values[Tokens];
        TILEWISE_UNROLL
        for (int t = 0; t < Tokens; ++t) values[t] = load(inputs[t] + i);
        TILEWISE_UNROLL
        for (int row = 0; row < kFloatRows; ++row) {
            const Floats weight = load_values<F>(rows[row], i);
            TILEWISE_UNROLL
            for (int t = 0; t < Tokens; ++t) dots[t][row] += weight * values[t];
        }
    }
    TILEWISE_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
        const Floats spread = sum_each<kFloatRows>(dots[t]);
        TILEWISE_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) sums[t * kPanelOutputs + lane % kFloatRows] += spread[lane];
    }
    prefetcher = ahead;
}

// Rows with gaps, and a stretch that ends within a vector, are first widened into the spare memory.
inline void multiply_float_weights(const MatmulJob& job) {
    static_assert(kPanelSumsBytes + kFloatRows * kFloatInputs * sizeof(float) <= kMatmulScratchBytes);
    const Tensor& weights = job.op.weights;
    const Widener widen(weights);
    const auto find = [&](int64_t output, int64_t input, int64_t count, FloatRows& rows, std::byte* spare) {
        rows = weight_rows<kFloatRows>(job, output);
        for (const std::byte*& row : rows) row += input * weights.stride[3];
        if (weights.has_packed_rows() && count % kLanes == 0) return weights.format;
        for (const std::byte*& row : rows) {
            auto* values = reinterpret_cast<float*>(spare);
            widen(std::exchange(row, spare), count, values);
            std::fill(values + count, values + round_up(count, kLanes), 0.0F);
            spare += kFloatInputs * sizeof(float);
        }
        return Format::f32;
    };
    for_each_panel(job, [&](int64_t first, float* sums, std::byte* spare) {
        WeightPrefetcher ahead(job, first + kPanelOutputs);
        const int64_t outputs = std::min(kPanelOutputs, job.end_output - first);
        for (int64_t input = 0; input < job.op.inputs(); input += kFloatInputs) {
            const int64_t count = std::min(kFloatInputs, job.op.inputs() - input);
            for_each_piece<kFloatTokens>(static_cast<int>(job.tokens.size()), [&](int token, auto tokens) {
                for (int64_t row = 0; row < outputs; row += kFloatRows) {
                    FloatRows rows;
                    visit_format<kFormatsWith<trait::kWeights | trait::kFloat>>(
                        find(first + row, input, count, rows, spare), [&](auto format) {
                            multiply_floats<format.value, tokens.value>(
                                rows, &job.tokens[token], input, count, sums + token * kPanelOutputs + row,
                                ahead);
                        });
                }
            });
        }
    });
}

}  // namespace tilewise::cpu::TILEWISE_ISA
