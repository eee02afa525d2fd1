// Branch-free exp and tanh, good to about 3e-7 of the result. Both pass NaN on.
#pragma once

namespace tilewise::cpu::TILEWISE_ISA {

// e^x = power * (1 + fraction * slope), where `power` is a power of two. For |x| < 87.
struct ExpParts {
    Floats power;
    Floats fraction;
    Floats slope;
};

TILEWISE_INLINE ExpParts exp_parts(Floats x) {
    constexpr float kLog2E = 1.44269504F;
    // Adding this rounds to a whole number, and leaves the power's biased exponent in the low bits.
    constexpr float kRounder = 0x1.8p23F + 127;
    const Floats rounded = x * kLog2E + kRounder;
    const Floats fraction = x * kLog2E - (rounded - kRounder);
    // The Taylor series of (2^f - 1) / f: its terms are ln(2)^n / n!.
    Floats slope = fraction * 1.54035304e-4F + 1.33335581e-3F;
    slope = slope * fraction + 9.61812911e-3F;
    slope = slope * fraction + 5.55041087e-2F;
    slope = slope * fraction + 2.40226507e-1F;
    slope = slope * fraction + 6.93147181e-1F;
    return {Floats(Words(rounded) << 23), fraction, slope};
}

// A row's maximum is raised only when a score passes it by this much, which spares most of the rescaling.
constexpr float kHeadroom = 4;

// e^x, for x <= kHeadroom. Gives exactly 1 for 0, and exactly 0 where the result would be subnormal, so for
// -inf too.
TILEWISE_INLINE Floats weight_of(Floats x) {
    const ExpParts parts = exp_parts(x);
    const Floats value = parts.power * (parts.fraction * parts.slope + 1.0F);
    return Floats(Ints(value) & ~(x < -87.0F));
}

// Through e^2x - 1, which keeps its precision near zero.
TILEWISE_INLINE Floats tanh(Floats x) {
    const ExpParts parts = exp_parts(min(splat(20), max(splat(-20), x + x)));
    const Floats grown = parts.power * (parts.fraction * parts.slope) + (parts.power - 1.0F);
    return grown / (grown + 2.0F);
}

}  // namespace tilewise::cpu::TILEWISE_ISA
