// What the driver of a matmul and its kernels hand each other.
#pragma once

#include <span>

#include "core/ops/matmul.h"
#include "core/scratch.h"

namespace tilewise::cpu {

// 32 inputs of one token, rounded to int8.
struct alignas(16) InputBlock {
    std::array<int8_t, kQuantBlock> codes;
    float scale;
    float sum;  // of the rounded values
    // What a dot product starts from, to make up for the weights' zero code: for each of its scales, an
    // int32 or two int16. Weights with two minimums have no zero code, and get the halves' `sum` here.
    std::array<uint32_t, 2> starts;
};

// Float weights take the inputs as float32, padded with zeros to a multiple of this.
constexpr int64_t kFloatInputPadding = 16;

inline int64_t prepared_row_bytes(const Matmul& op) {
    return is_float(op.weights.format) ? round_up(op.inputs(), kFloatInputPadding) * int64_t{sizeof(float)}
                                       : op.inputs() / kQuantBlock * int64_t{sizeof(InputBlock)};
}

// A token's prepared inputs, and its row of `out`.
struct TokenRow {
    const std::byte* inputs;
    std::byte* out;
};

// A job has at most this many tokens, and starts at a multiple of this many outputs.
constexpr int64_t kMaxJobTokens = 256;
constexpr int64_t kPanelOutputs = 32;

// Some outputs of one matrix, for some tokens.
struct MatmulJob {
    const Matmul& op;
    int64_t matrix;
    int64_t first_output;
    int64_t end_output;
    std::span<const TokenRow> tokens;
    std::byte* scratch;  // kMatmulScratchBytes, aligned to a cache line
};

constexpr int64_t kMatmulScratchBytes = 96 << 10;

struct MatmulKernels {
    void (*prepare_inputs)(const Matmul& op, int64_t x_row, std::byte* prepared);
    void (*multiply)(const MatmulJob& job);
};

}  // namespace tilewise::cpu
