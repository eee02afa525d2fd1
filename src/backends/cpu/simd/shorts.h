// Rounding floats to the pairs of int16 that dot_shorts multiplies.
#pragma once

namespace tilewise::cpu::TILEWISE_ISA {

constexpr float kMaxShort = 32767;

// Compares as integers, so that a NaN is the largest and spoils what is scaled by it.
TILEWISE_INLINE Floats larger_magnitude(Floats largest, Floats values) {
    const auto magnitude = Ints(abs(values));
    return Floats(Ints(largest) > magnitude ? Ints(largest) : magnitude);
}

// In every lane.
TILEWISE_INLINE Floats largest_lane(Floats magnitudes) { return fold_lanes(magnitudes, larger_magnitude); }

// In every lane. `size` is a multiple of kLanes.
TILEWISE_INLINE Floats largest_in(const float* values, int64_t size) {
    Floats largest{};
    for (int64_t i = 0; i < size; i += kLanes) largest = larger_magnitude(largest, load(values + i));
    return largest_lane(largest);
}

// What values are multiplied by so that `unit` becomes 1. They all become zero if it has no finite inverse.
TILEWISE_INLINE Floats per_unit(Floats unit) { return select(unit > 0x1p-126F, 1.0F / unit, Floats{}); }

// The low half of each lane is the nearest int16.
TILEWISE_INLINE Words round_to_short(Floats values) { return Words(values + 0x1.8p23F); }

TILEWISE_INLINE Words pair_up(Words low, Words high) { return (low & 0xffffU) | high << 16; }

}  // namespace tilewise::cpu::TILEWISE_ISA
