// The arithmetic of one microtile of the prefill kernel over one chunk. The rows lie in the lanes, so K needs
// no transposition and the softmax no sums across lanes.
//
// Arrays of a microtile are [index][vector], where the index runs over the head size or the keys.
#pragma once

#include "backends/cpu/kernels/operands.h"
#include "backends/cpu/kernels/prefetcher.h"
#include "backends/cpu/kernels/score_rules.h"

namespace tilewise::cpu::TILEWISE_ISA {

constexpr int kMicrotileVectors = 3;
constexpr int kMicrotileRows = kMicrotileVectors * kLanes;

// The keys, or the values of a V row, that a microtile of this many vectors takes at once.
template <int Vectors>
constexpr int kPrefillColumns = 8 * Vectors <= kAccumulators ? 8 : 4;

// Lines to prefetch for each register tile: enough to bring in the next chunk within a few microtiles.
constexpr int kPrefillFetches = kLanes;

// Rows of K or V, as operands. Where V is in pairs, a row serves two keys.
struct OperandRows {
    RowPointers rows;
    std::array<float, kMaxChunkKeys + kSpareSlots> units{};  // for each key

    TILEWISE_INLINE const float* floats(int64_t row) const {
        return reinterpret_cast<const float*>(rows[row]);
    }
};

// The register tile of both matmuls: sums[c] = the sum over i of *scalar(i, c) * lanes[i].
template <Operands O, int Vectors, int Columns, class Scalar>
TILEWISE_INLINE void outer_products(int64_t depth, Scalar scalar, const Floats* lanes,
                                    SumOf<O> (&sums)[Columns][Vectors], Prefetcher& ahead) {
    for (int line = 0; line < kPrefillFetches; ++line) ahead.fetch<kCacheLine>();
    TILEWISE_PRAGMA(GCC unroll 2)
    for (int64_t i = 0; i < depth; ++i, lanes += Vectors) {
        TILEWISE_UNROLL
        for (int column = 0; column < Columns; ++column) {
            const Words factor = splat_word(scalar(i, column));
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v) {
                const Floats* vector = lanes;
                // A product of int16 may need a register of its own, so the last vector is read anew each
                // time.
                if (O == Operands::shorts && kAccumulators < 16 && v == 2) asm volatile("" : "+r"(vector));
                multiply_add<O>(sums[column][v], factor, Words(vector[v]));
            }
        }
    }
}

template <Operands O, int Vectors>
[[gnu::noinline]] void microtile_scores(const Floats* queries, const Floats* query_units, int64_t words,
                                        const OperandRows& keys, int count, Floats* scores,
                                        Prefetcher& ahead) {
    constexpr int kKeys = kPrefillColumns<Vectors>;
    for (int first = 0; first < count; first += kKeys) {
        SumOf<O> sums[kKeys][Vectors] = {};
        outer_products<O>(
            words, [&](int64_t i, int key) { return keys.floats(first + key) + i; }, queries, sums, ahead);
        TILEWISE_UNROLL
        for (int key = 0; key < kKeys; ++key) {
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v) {
                Floats score = __builtin_convertvector(sums[key][v], Floats);
                if constexpr (O == Operands::shorts) score *= keys.units[first + key];
                if constexpr (O != Operands::floats) score *= query_units[v];
                scores[(first + key) * Vectors + v] = infinity_to_nan(score);
            }
        }
    }
}

// Turns scores into weights, and gives the factor by which earlier outputs shrink.
template <int Vectors>
[[gnu::noinline]] void microtile_softmax(Floats* scores, int count, Floats* maxima, Floats* sums,
                                         Floats* rescale_factor) {
    Floats max_score[Vectors];
    Floats sum[Vectors] = {};
    TILEWISE_UNROLL
    for (int v = 0; v < Vectors; ++v) max_score[v] = maxima[v];
    for (int key = 0; key < count; ++key) {
        TILEWISE_UNROLL
        for (int v = 0; v < Vectors; ++v) max_score[v] = max(scores[key * Vectors + v], max_score[v]);
    }
    for (int key = 0; key < count; ++key) {
        TILEWISE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            const Floats weight = weight_of(scores[key * Vectors + v] - max_score[v]);
            scores[key * Vectors + v] = weight;
            sum[v] += weight;
        }
    }
    TILEWISE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
        rescale_factor[v] = weight_of(maxima[v] - max_score[v]);
        sums[v] = sums[v] * rescale_factor[v] + sum[v];
        maxima[v] = max_score[v];
    }
}

// Pairs the weights of neighbouring keys, in place. As int16 they take on V's units, and give their own.
template <Operands O, int Vectors>
TILEWISE_INLINE void pair_weights(Floats* weights, const OperandRows& values, int count, Floats* units) {
    Floats factors[Vectors] = {};
    if constexpr (O == Operands::shorts) {
        Floats max_score[Vectors] = {};
        Floats sum[Vectors] = {};
        for (int key = 0; key < count; ++key) {
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v) {
                const Floats term = weights[key * Vectors + v] * values.units[key];
                max_score[v] = max(term, max_score[v]);
                sum[v] += term;
            }
        }
        TILEWISE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            units[v] = max(max_score[v] * (1 / kMaxShort), sum[v] * (1 / kMaxWeightSum));
            factors[v] = per_unit(units[v]);
        }
    }
    for (int key = 0; key < count; key += 2) {
        TILEWISE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            Floats low = weights[key * Vectors + v];
            Floats high = weights[(key + 1) * Vectors + v];
            if constexpr (O == Operands::shorts) low *= values.units[key], high *= values.units[key + 1];
            weights[key / 2 * Vectors + v] = make_pairs<O>(low, factors[v], high, factors[v]);
        }
    }
}

template <Operands O, int Vectors>
[[gnu::noinline]] void microtile_values(Floats* weights, const OperandRows& values, int count,
                                        const Floats* rescale_factor, int64_t size, Floats* out,
                                        Prefetcher& ahead) {
    constexpr int kValues = kPrefillColumns<Vectors>;
    Floats units[Vectors];
    if constexpr (O != Operands::floats) pair_weights<O, Vectors>(weights, values, count, units);
    for (int64_t first = 0; first < size; first += kValues) {
        SumOf<O> sums[kValues][Vectors] = {};
        outer_products<O>(
            O == Operands::floats ? count : count / 2,
            [&](int64_t row, int i) { return values.floats(row) + first + i; }, weights, sums, ahead);
        TILEWISE_UNROLL
        for (int i = 0; i < kValues; ++i) {
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v) {
                Floats sum = __builtin_convertvector(sums[i][v], Floats);
                if constexpr (O == Operands::shorts) sum *= units[v];
                Floats& total = out[(first + i) * Vectors + v];
                total = total * rescale_factor[v] + sum;
            }
        }
    }
}

}  // namespace tilewise::cpu::TILEWISE_ISA
