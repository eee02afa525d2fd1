// Writes floats as the formats that are not quantized. Vulkan leaves the rounding of its own conversions open, so
// these work on the bits, and round to nearest with ties to even.

// For a format with this many bits after the point and this exponent bias.
uint round_magnitude(uint magnitude, uint precision_bits, uint bias) {
    const uint min_normal = 128 - bias;
    const uint exponent = magnitude >> 23;
    const bool normal = exponent >= min_normal;
    const uint bits = normal ? magnitude - ((min_normal - 1) << 23) : (magnitude & 0x7fffffu) | 0x800000u;
    const uint dropped = min(23 - precision_bits + (normal ? 0 : min_normal - exponent), 25);
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1u)) >> dropped;
}

uint encode_narrow(uint format, float value) {
    const uint bits = floatBitsToUint(value);
    const uint magnitude = bits & 0x7fffffffu;
    const bool is_nan = magnitude > 0x7f800000u;
    if (format == kF8_E4M3) return (bits >> 24 & 0x80u) | (is_nan ? 0x7fu : min(round_magnitude(magnitude, 3, 7), 0x7eu));
    if (format == kBF16) return is_nan ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
    return (bits >> 16 & 0x8000u) | (is_nan ? 0x7e00u : min(round_magnitude(magnitude, 10, 15), 0x7c00u));
}

void store_value(uint format, Address address, float value) {
    if (format == kF32) {
        OutWords(address).at[0] = floatBitsToUint(value);
    } else if (format == kF8_E4M3) {
        OutBytes(address).at[0] = uint8_t(encode_narrow(kF8_E4M3, value));
    } else {
        OutHalves(address).at[0] = uint16_t(encode_narrow(format, value));
    }
}

void store_in(View view, Address row, uint index, float value) {
    store_value(view.format, step_by(row, index, view.strides[3]), value);
}
