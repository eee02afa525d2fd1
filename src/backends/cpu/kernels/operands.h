// What the prefill kernel multiplies. A 32-bit word holds one float, or two 16-bit values, whose products
// take the same time as one of floats.
#pragma once

#include "backends/cpu/kernels/cache_rows.h"
#include "backends/cpu/simd/shorts.h"

namespace tilewise::cpu::TILEWISE_ISA {

enum class Operands {
    floats,
    shorts,  // for quantized caches, whose own rounding is a hundred times coarser
    bf16,
};

// A log-sum-exp is promised to float32's precision, so a call that asks for one rounds nothing. Nor does a
// batch-invariant one: a KV split falls back to floats as a whole, and its rows depend on the threads.
inline bool may_round_to_shorts(const SplitJob& job, const Tensor& cache) {
    return info(cache.format).quantized() && !job.op.lse && !job.op.batch_invariant && !job.keeps_floats;
}

// A row has one unit as int16, which follows its largest value. A block is faint if that would round it more
// coarsely than q8_0 does, with its 127 levels.
constexpr float kMinBlockLevels = 127;

inline bool has_faint_block(const float* row, int64_t size, float unit) {
    bool found = false;
    for (int64_t first = 0; first < size; first += kQuantBlock) {
        Floats largest{};
        TILEWISE_UNROLL
        for (int i = 0; i < kQuantBlock; i += kLanes)
            largest = larger_magnitude(largest, load(row + first + i));
        found = found || (lane_bits(largest < kMinBlockLevels * unit) == low_bits(kLanes) &&
                          lane_bits(largest > 0) != 0);
    }
    return found && unit < kInfinity;
}

// bf16 products serve only where `beside`, the queries or the output, has no more bits either.
inline Operands operands_for(const SplitJob& job, const Tensor& cache, const Tensor& beside) {
    if (kHasShortDots && may_round_to_shorts(job, cache)) return Operands::shorts;
    const bool halves = cache.format == Format::bf16 && beside.format == Format::bf16;
    return kHasBf16Dots && job.multiplies_bf16 && halves ? Operands::bf16 : Operands::floats;
}

// Calls body(std::integral_constant<Operands, operands>).
template <class Body>
TILEWISE_INLINE void with_operands(Operands operands, Body&& body) {
    if constexpr (kHasShortDots) {
        if (operands == Operands::shorts) return body(std::integral_constant<Operands, Operands::shorts>());
    }
    if constexpr (kHasBf16Dots) {
        if (operands == Operands::bf16) return body(std::integral_constant<Operands, Operands::bf16>());
    }
    body(std::integral_constant<Operands, Operands::floats>());
}

template <Operands O>
using SumOf = std::conditional_t<O == Operands::shorts, Ints, Floats>;

template <Operands O>
TILEWISE_INLINE void multiply_add(SumOf<O>& sum, Words a, Words b) {
    if constexpr (O == Operands::floats) sum += Floats(a) * Floats(b);
    if constexpr (O == Operands::bf16) sum = dot_bf16(sum, a, b);
    if constexpr (O == Operands::shorts) {
        keep_in_register(sum);
        sum = dot_shorts(sum, a, b);
    }
}

// The factors matter only to int16.
template <Operands O>
TILEWISE_INLINE Floats make_pairs(Floats low, Floats low_factor, Floats high, Floats high_factor) {
    if constexpr (O == Operands::shorts) {
        return Floats(pair_up(round_to_short(low * low_factor), round_to_short(high * high_factor)));
    } else {
        return Floats((Words(low) + 0x8000U) >> 16 | ((Words(high) + 0x8000U) & 0xffff0000U));
    }
}

// The words in a row of this many values.
inline int64_t words_in(Operands operands, int64_t size) {
    return operands == Operands::floats ? size : round_up(size, int64_t{2} * kLanes) / 2;
}

struct Rounding {
    float unit;  // the float that 1 stands for
    bool is_coarse;
};

// Turns a query or a key, padded with zeros to whole vectors, into pairs, perhaps in place.
template <Operands O>
Rounding pair_within_row(const float* row, int64_t size, float* pairs) {
    Floats unit = splat(1);
    if constexpr (O == Operands::shorts) {
        // The product of two such lengths, and so any dot product, fits int32.
        constexpr float kMaxLength = 46'000;
        unit = largest_in(row, size) * (1 / kMaxShort);
        const Floats to_shorts = per_unit(unit);
        Floats squares{};
        for (int64_t i = 0; i < size; i += kLanes) {
            const Floats value = load(row + i) * to_shorts;
            squares += value * value;
        }
        unit *= std::max(1.0F, std::sqrt(sum_lanes(squares)) * (1 / kMaxLength));
    }
    const bool is_coarse = O == Operands::shorts && has_faint_block(row, size, unit[0]);
    const Floats factor = per_unit(unit);
    for (int64_t i = 0; i < size; i += int64_t{2} * kLanes) {
        const Floats high = i + kLanes < size ? load(row + i + kLanes) : Floats{};
        store(pairs + i / 2, make_pairs<O>(load(row + i), factor, high, factor));
    }
    return {unit[0], is_coarse};
}

// A row's weights add up to at most the first, and V stays within the second, so their dot product fits
// int32.
constexpr float kMaxWeightSum = 131'000;
constexpr float kMaxValue = 16'383;

// Pairs each value of one row of V with the same value of another. Gives the floats that 1 stands for in
// each.
template <Operands O>
void pair_across_rows(const float* low, const float* high, int64_t size, float* pairs, float* units) {
    const auto unit_of = [&](const float* row) {
        return O == Operands::shorts ? largest_in(row, size) * (1 / kMaxValue) : splat(1);
    };
    const Floats low_unit = unit_of(low);
    const Floats high_unit = unit_of(high);
    const Floats low_factor = per_unit(low_unit);
    const Floats high_factor = per_unit(high_unit);
    for (int64_t i = 0; i < size; i += kLanes)
        store(pairs + i, make_pairs<O>(load(low + i), low_factor, load(high + i), high_factor));
    units[0] = low_unit[0];
    units[1] = high_unit[0];
}

}  // namespace tilewise::cpu::TILEWISE_ISA
