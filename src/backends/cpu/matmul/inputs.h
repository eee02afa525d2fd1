// Turns a token's inputs into what the kernels multiply: int8 blocks, or float32 for float weights.
#pragma once

#include "backends/cpu/kernels/widen.h"
#include "backends/cpu/matmul/iq_decoders.h"

namespace tilewise::cpu::TILEWISE_ISA {

inline void round_block(const float* values, const Coding& coding, int zero_code, InputBlock& block) {
    constexpr int kVectors = kQuantBlock / kLanes;
    // As integers, so that a NaN is the largest and spoils the scale.
    Ints row_max{};
    TILEWISE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
        const auto magnitude = Ints(abs(load(values + v * kLanes)));
        row_max = row_max > magnitude ? row_max : magnitude;
    }
    int32_t top = 0;
    for (int lane = 0; lane < kLanes; ++lane) top = std::max(top, row_max[lane]);
    const auto largest = std::bit_cast<float>(top);
    const bool usable = largest > 0x1p-120F && largest < kInfinity;
    const float inverse = usable ? 127 / largest : 0;

    // A sum's low int16 takes the first two codes of every four, and its high one the others.
    using Quad = int32_t __attribute__((vector_size(16)));
    Quad sums[2]{};
    TILEWISE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
        constexpr float kRounder = 0x1.8p23F;
        const Floats shifted = usable ? load(values + v * kLanes) * inverse + kRounder : splat(kRounder);
        const Ints codes = Ints(shifted) - std::bit_cast<int32_t>(kRounder);
        store_i8(&block.codes[v * kLanes], codes);
        const auto quads = std::bit_cast<std::array<Quad, kLanes / 4>>(codes);
        TILEWISE_UNROLL
        for (int quad = 0; quad < kLanes / 4; ++quad) sums[v * kLanes / 16 + quad / 4] += quads[quad];
    }
    const Quad all = sums[0] + sums[1];
    block.scale = largest / 127;
    block.sum = block.scale * static_cast<float>(all[0] + all[1] + all[2] + all[3]);
    for (int half = 0; half < coding.scales; ++half) {
        const Quad start = (coding.scales == 1 ? all : sums[half]) * -zero_code;
        const auto low = static_cast<uint32_t>(start[0] + start[1]);
        const auto high = static_cast<uint32_t>(start[2] + start[3]);
        block.starts[half] = coding.short_sums ? (low & 0xffffU) | high << 16U : low + high;
        if (coding.has_minimum && coding.scales == 2) {
            const Quad own = sums[half];
            block.starts[half] =
                std::bit_cast<uint32_t>(block.scale * static_cast<float>(own[0] + own[1] + own[2] + own[3]));
        }
    }
}

inline void prepare_inputs(const Matmul& op, int64_t x_row, std::byte* prepared) {
    const Widener widen(op.x);
    const std::byte* source = op.x_data(x_row);
    if (is_float(op.weights.format)) {
        auto* values = reinterpret_cast<float*>(prepared);
        widen(source, op.inputs(), values);
        std::fill(values + op.inputs(), values + round_up(op.inputs(), kFloatInputPadding), 0.0F);
        return;
    }
    Coding coding;
    int zero_code = 0;
    visit_format<kDecodedFormats>(op.weights.format, [&](auto format) {
        coding = Decoder<format.value>::kCoding;
        zero_code = Decoder<format.value>::kZeroCode;
    });
    auto* block = reinterpret_cast<InputBlock*>(prepared);
    constexpr int64_t kAtOnce = 512;
    alignas(kCacheLine) std::array<float, kAtOnce> values;
    for (int64_t first = 0; first < op.inputs(); first += kAtOnce) {
        const int64_t count = std::min(kAtOnce, op.inputs() - first);
        widen(source + first * op.x.stride[3], count, values.data());
        for (int64_t i = 0; i < count; i += kQuantBlock) round_block(&values[i], coding, zero_code, *block++);
    }
}

}  // namespace tilewise::cpu::TILEWISE_ISA
