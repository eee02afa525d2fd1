// Quantized weights times int8 inputs. Both kernels do the same arithmetic in the same order, so a token gets
// the same bits in any batch.
#pragma once

#include "backends/cpu/matmul/iq_decoders.h"
#include "backends/cpu/matmul/panel.h"

namespace tilewise::cpu::TILEWISE_ISA {

constexpr size_t kMaxGemvTokens = kHasByteDots ? 8 : 6;
constexpr int64_t kPanelVectors = kPanelOutputs / kLanes;

// Byte dots need 12 or 16 sums to hide their latency. Without them, products take registers on the way to a
// sum.
constexpr int kTileVectors = kHasByteDots && kLanes == 4 ? 4 : 2;
constexpr int kTileTokens = kHasByteDots && kLanes > 4 ? 6 : 4;
constexpr int64_t kTileBlocks = 16;  // a panel of this many stays in the first-level cache

// Adds one block's products to sums[token * kPanelVectors + vector].
template <Coding C, int Vectors, int Tokens>
TILEWISE_INLINE void add_block(const WeightBlock<C>* weights, const InputBlock* const* inputs, int64_t index,
                               Floats* sums) {
    using Dot = std::conditional_t<C.short_sums, Shorts, Ints>;
    constexpr int kWords = kCodeWords / C.scales;
    // A lone chain of byte dots would wait on itself. The sums are exact, so splitting it changes no bit.
    constexpr int kChains = kHasByteDots && Vectors * Tokens == 1 ? 2 : 1;
    TILEWISE_UNROLL
    for (int part = 0; part < C.scales; ++part) {
        // The int16 sums may wrap on the way, but end in range.
        Dot dots[Tokens][Vectors][kChains];
        TILEWISE_UNROLL
        for (int word = 0; word < kWords; ++word) {
            const int64_t at = part * kWords + word;
            TILEWISE_UNROLL
            for (int t = 0; t < Tokens; ++t) {
                const InputBlock& input = inputs[t][index];
                TILEWISE_UNROLL
                for (int v = 0; v < Vectors; ++v) {
                    Dot& dot = dots[t][v][word % kChains];
                    if (word < kChains)
                        dot = C.has_zero_code && word == 0 ? Dot(splat_word(&input.starts[part])) : Dot{};
                    const int8_t* sixteen = &input.codes[at / 4 * 16];
                    if constexpr (C.short_pairs) {
                        dot += add_pairs(dot_bytes(Shorts{}, weights[v].codes[at], sixteen, at % 4));
                    } else {
                        dot = dot_bytes(dot, weights[v].codes[at], sixteen, at % 4);
                    }
                    keep_in_register(dot);
                }
            }
        }
        TILEWISE_UNROLL
        for (int64_t t = 0; t < Tokens; ++t) {
            const InputBlock& input = inputs[t][index];
            const float scale = input.scale;
            TILEWISE_UNROLL
            for (int64_t v = 0; v < Vectors; ++v) {
                Ints dot;
                if constexpr (C.short_sums) {
                    dot = add_pairs(dots[t][v][0]);
                } else {
                    dot = dots[t][v][0];
                    if constexpr (kChains == 2) dot += dots[t][v][1];
                }
                Floats sum =
                    sums[t * kPanelVectors + v] + to_floats(dot) * (weights[v].factors[part] * scale);
                if constexpr (C.has_minimum) {
                    static_assert(C.scales == 1 || !C.has_zero_code);
                    sum -= weights[v].factors[C.scales + part] *
                           (C.scales == 1 ? input.sum : std::bit_cast<float>(input.starts[part]));
                }
                sums[t * kPanelVectors + v] = sum;
            }
        }
    }
}

inline const InputBlock* blocks_of(const TokenRow& token) {
    return reinterpret_cast<const InputBlock*>(token.inputs);
}

// The GEMV kernel is bound by memory: the weights are decoded in registers and never stored.
template <Format F>
void gemv(const MatmulJob& job) {
    constexpr Coding kCoding = Decoder<F>::kCoding;
    const int64_t steps = job.op.inputs() / info(F).block_values;
    const int64_t stride = job.op.weights.stride[3];
    // Each four of the next rows are a stream of prefetches, since memory serves several faster than one.
    constexpr int kStreams = kLanes / 4;
    constexpr int64_t kStreamBytes = ceil_div(4 * packed_bytes(F, kSuperBlock) * kQuantBlock, kSuperBlock);
    const int64_t stream_gap = 4 * job.op.weights.stride[2];
    const size_t tokens = job.tokens.size();
    std::array<const InputBlock*, kMaxGemvTokens> inputs;
    std::transform(job.tokens.begin(), job.tokens.end(), inputs.begin(), blocks_of);
    for_each_panel(job, [&](int64_t first, float* panel_sums, std::byte* /*spare*/) {
        for (int64_t row = first; row < std::min(first + kPanelOutputs, job.end_output); row += kLanes) {
            const WeightRows rows = weight_rows<kLanes>(job, row);
            WeightPrefetcher ahead(job, row + kLanes);
            auto* sums = reinterpret_cast<Floats*>(panel_sums + (row - first));
            Floats first_sums{};  // in a register, since one token would wait for each store
            for (int64_t step = 0, index = 0; step < steps; ++step) {
                Decoder<F>::decode(
                    {rows, step * stride}, [&](const auto& block) __attribute__((always_inline)) {
                        ahead.fetch<kStreamBytes, kStreams>(stream_gap);
                        add_block<kCoding, 1, 1>(&block, inputs.data(), index, &first_sums);
                        TILEWISE_PRAGMA(GCC unroll 1)
                        for (size_t token = 1; token < tokens; ++token)
                            add_block<kCoding, 1, 1>(&block, &inputs[token], index,
                                                     sums + token * kPanelVectors);
                        ++index;
                    });
            }
            sums[0] = first_sums;
        }
    });
}

// Block b of the rows from `first_output` goes to blocks[b * kTileVectors].
template <Format F>
void unpack(const MatmulJob& job, int64_t first_output, int64_t first_block, int64_t count,
            WeightBlock<Decoder<F>::kCoding>* blocks) {
    constexpr int64_t kParts = info(F).block_values / kQuantBlock;
    const WeightRows rows = weight_rows<kLanes>(job, first_output);
    for (int64_t step = first_block / kParts; step < (first_block + count) / kParts; ++step) {
        Decoder<F>::decode(
            {rows, step * job.op.weights.stride[3]}, [&](const auto& block) __attribute__((always_inline)) {
                TILEWISE_UNROLL
                for (int i = 0; i < kCodeWords; ++i) blocks->codes[i] = block.codes[i];
                TILEWISE_UNROLL
                for (int i = 0; i < kFactors<Decoder<F>::kCoding>; ++i) blocks->factors[i] = block.factors[i];
                blocks += kTileVectors;
            });
    }
}

template <Coding C, int Tokens>
[[gnu::noinline]] void multiply_tile(const WeightBlock<C>* weights, const TokenRow* tokens,
                                     int64_t first_block, int64_t count, Floats* sums,
                                     WeightPrefetcher& prefetcher) {
    WeightPrefetcher ahead = prefetcher;
    const InputBlock* inputs[Tokens];
    TILEWISE_UNROLL
    for (int t = 0; t < Tokens; ++t) inputs[t] = blocks_of(tokens[t]) + first_block;
    // Only where the dot products leave registers for them.
    constexpr bool kHoldsSums =
        kTileVectors == kPanelVectors && 2 * kTileVectors * kTileTokens <= kAccumulators;
    constexpr int kHeld = kHoldsSums ? Tokens * kTileVectors : 0;
    Floats held[Tokens * kTileVectors];
    TILEWISE_UNROLL
    for (int i = 0; i < kHeld; ++i) held[i] = sums[i];
    TILEWISE_PRAGMA(GCC unroll 1)
    for (int64_t index = 0; index < count; ++index) {
        ahead.fetch<kTileVectors * kLanes*(C.short_sums ? 8 : 16)>();
        add_block<C, kTileVectors, Tokens>(weights + index * kTileVectors, inputs, index,
                                           kHoldsSums ? held : sums);
        // Or the compiler would try to hold them all the same.
        if constexpr (!kHoldsSums) asm volatile("" ::: "memory");
    }
    TILEWISE_UNROLL
    for (int i = 0; i < kHeld; ++i) sums[i] = held[i];
    prefetcher = ahead;
}

// The GEMM kernel is bound by arithmetic: a stretch of the panel is unpacked once, and serves every token.
template <Format F>
void gemm(const MatmulJob& job) {
    constexpr Coding kCoding = Decoder<F>::kCoding;
    using Block = WeightBlock<kCoding>;
    constexpr int64_t kTileOutputs = int64_t{kTileVectors} * kLanes;
    static_assert(kPanelSumsBytes + kPanelVectors * kTileBlocks * sizeof(Block) <= kMatmulScratchBytes);
    const int64_t blocks = job.op.inputs() / kQuantBlock;
    for_each_panel(job, [&](int64_t first, float* panel_sums, std::byte* spare) {
        auto* sums = reinterpret_cast<Floats*>(panel_sums);
        const int64_t tiles = ceil_div(std::min(kPanelOutputs, job.end_output - first), kTileOutputs);
        const auto tile_at = [&](int64_t tile) {
            return reinterpret_cast<Block*>(spare) + tile * kTileBlocks * kTileVectors;
        };
        WeightPrefetcher ahead(job, first + kPanelOutputs);
        for (int64_t block = 0; block < blocks; block += kTileBlocks) {
            const int64_t count = std::min(kTileBlocks, blocks - block);
            for (int64_t v = 0; v < tiles * kTileVectors; ++v)
                unpack<F>(job, first + v * kLanes, block, count,
                          tile_at(v / kTileVectors) + v % kTileVectors);
            for_each_piece<kTileTokens>(static_cast<int>(job.tokens.size()), [&](int token, auto tokens) {
                for (int64_t tile = 0; tile < tiles; ++tile) {
                    multiply_tile<kCoding, tokens.value>(tile_at(tile), &job.tokens[token], block, count,
                                                         sums + token * kPanelVectors + tile * kTileVectors,
                                                         ahead);
                }
            });
        }
    });
}

}  // namespace tilewise::cpu::TILEWISE_ISA
