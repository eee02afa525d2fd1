// Writes new tokens into one cache. A thread takes one value, or one block if the cache is quantized.
#version 450
#include "common.glsl"
#include "decode.glsl"
#include "encode.glsl"

READABLE(Appends, Append, 8);
READABLE(Moves, Move, 4);

Append job;
Move move;
Address source_row;
float descale;

// Rotated and descaled.
float new_value(uint index) {
    float value = value_of(job.source, source_row, index);
    const uint pairs = job.cosines.size;
    if (index < 2 * pairs) {
        const bool interleaved = job.interleaved != 0;
        const uint pair = interleaved ? index / 2 : index % pairs;
        const bool is_first = interleaved ? index % 2 == 0 : index < pairs;
        const uint gap = interleaved ? 1 : pairs;
        const float other = value_of(job.source, source_row, is_first ? index + gap : index - gap);
        value = value * value_or(job.cosines, move.position, pair, 1) +
                (is_first ? -other : other) * value_or(job.sines, move.position, pair, 0);
    }
    return descale == 1 ? value : value / descale;
}

// The same choices as core/codec.cpp.
float block_scale(uint format, float lowest, float highest) {
    if (has_minimum(format)) return (highest - lowest) / (format == kQ4_1 ? 15.0 : 31.0);
    const float extreme = -lowest > highest ? lowest : highest;
    return (format == kQ8_0 ? -abs(extreme) : extreme) / (zero_code(format) != 0 ? -zero_code(format) : -127.0);
}

// On some processors, Mesa 22's software driver rounds roundEven's ties away from zero.
float round_to_even(float value) {
    const float below = floor(value);
    const float rest = value - below;
    return rest > 0.5 || (rest == 0.5 && (int(below) & 1) != 0) ? below + 1 : below;
}

uint nearest_code(uint format, float level) {
    if (format == kQ8_0) return uint(int(clamp(round_to_even(level), -127, 127))) & 0xffu;
    if (format != kIQ4_NL)
        return uint(clamp(round_to_even(level) + zero_code(format), 0, has_fifth_bits(format) ? 31 : 15));
    uint best = 0;
    for (uint code = 1; code < 16; ++code) {
        if (abs(level_of(kIq4Levels, code) - level) < abs(level_of(kIq4Levels, best) - level)) best = code;
    }
    return best;
}

void encode_block(uint format, Address block, uint start) {
    float values[32];
    float lowest = -kMinusInfinity;
    float highest = kMinusInfinity;
    bool has_nan = false;
    [[dont_unroll]] for (uint i = 0; i < 32; ++i) {
        values[i] = new_value(start + i);
        lowest = min(lowest, values[i]);
        highest = max(highest, values[i]);
        has_nan = has_nan || floatBitsToUint(values[i]) << 1 > 0xff000000u;
    }
    const float scale = has_nan ? uintBitsToFloat(0x7fc00000u) : block_scale(format, lowest, highest);
    const bool finite = floatBitsToUint(scale) << 1 < 0xff000000u;
    const float minimum = finite && has_minimum(format) ? lowest : 0.0;
    store_value(kF16, block, scale);
    if (has_minimum(format)) store_value(kF16, block + 2, minimum);

    OutBytes codes = OutBytes(block + codes_offset(format));
    uint fifths = 0;
    [[dont_unroll]] for (uint i = 0; i < 32; ++i) {
        const uint code = finite ? nearest_code(format, scale == 0 ? 0.0 : (values[i] - minimum) / scale) : 0;
        fifths |= (code >> 4 & 1u) << i;
        if (format == kQ8_0) {
            codes.at[i] = uint8_t(code);
        } else {
            codes.at[i % 16] = uint8_t(i < 16 ? code & 0xfu : uint(codes.at[i % 16]) | code << 4);
        }
    }
    if (!has_fifth_bits(format)) return;
    OutHalves(block + fifth_bits_offset(format)).at[0] = uint16_t(fifths);
    OutHalves(block + fifth_bits_offset(format)).at[1] = uint16_t(fifths >> 16);
}

void main() {
    job = Appends(job_address()).at[0];
    const uint groups_per_move = ceil_div(job.heads * job.units, kThreads);
    const uint place = group_index() % groups_per_move * kThreads + thread;
    if (place >= job.heads * job.units) return;
    const uint head = place / job.units;
    const uint unit = place % job.units;
    move = Moves(job.moves).at[group_index() / groups_per_move];
    source_row = row_of(job.source, move.from_row, move.from_column, head);
    descale = value_or(job.descales, move.batch, head, 1);
    const Address target = step_by(row_of(job.cache, move.to_row, move.to_column, head), unit, job.cache.strides[3]);
    if (is_quantized(job.cache.format)) {
        encode_block(job.cache.format, target, 32 * unit);
    } else {
        store_value(job.cache.format, target, new_value(unit));
    }
}
