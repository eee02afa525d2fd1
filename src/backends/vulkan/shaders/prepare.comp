// Turns a tile batch's queries into plain floats, a team to each row. Each is scaled by a power of two so that no product
// with a key can overflow, and its row's factors undo that. So a score is finite whenever it fits a float.
#version 450
#include "attention.glsl"

float power_of_two(int exponent) { return uintBitsToFloat(uint(exponent + 127) << 23); }

vec4 shifted(vec4 values, ivec2 shifts) {
    precise vec4 result = values * power_of_two(shifts.x) * power_of_two(shifts.y);
    return result;
}

void main() {
    pass = Passes(job_address()).at[0];
    const uint groups_per_tile = ceil_div(pass.max_rows, kThreads / kTeam);
    open_tile(pass.first_tile + group_index() / groups_per_tile);
    const uint place = group_index() % groups_per_tile * (kThreads / kTeam) + thread / kTeam;
    // Spare teams idle rather than return, after which lanes would not have to meet again for the shuffles.
    const bool spare = place >= tile_rows;
    const uint row = min(place, tile_rows - 1);
    const uint lane = thread % kTeam;
    const uint head = head_of(row);
    const Token token = Tokens(op.tokens).at[token_place(row)];

    const View q = op.q;
    const View qv = op.qv;
    const uint size = op.query_size;
    const uint qv_start = ceil_div(q.size, kPanelDepth) * kPanelDepth;
    OutQuads prepared = OutQuads(pass.queries + Address(tile.first_row + row) * size * 4);
    const uint end = spare ? 0 : size;
    float largest = 0;
    for (uint index = 4 * lane; index < end; index += 4 * kTeam) {
        View source = q;
        if (index >= qv_start) source = qv;
        const vec4 values = load_quad(kAnyLayout, source, row_of(source, token.row, token.column, head),
                                      index < qv_start ? index : index - qv_start);
        prepared.at[index / 4] = values;
        const vec4 sizes = abs(values);
        largest = max(largest, max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
    }
    const int shift = op.query_exponent - (int(floatBitsToUint(max_over(kTeam, largest)) >> 23 & 0xffu) - 126);

    // With qv, the two products have different descales, and only the larger can wait for the score.
    float descale = value_or(op.q_descales, q_block.batch, tile.kv_head, 1) * value_or(op.k_descales, q_block.batch, tile.kv_head, 1);
    vec2 shares = vec2(1);
    if (qv.address != 0) {
        shares = vec2(descale, value_or(op.v_descales, q_block.batch, tile.kv_head, 1));
        descale = max(abs(shares.x), abs(shares.y));
        if (descale != 0) shares /= descale;
    }
    // The shift may be too large for one float.
    const ivec2 shifts = ivec2(shift / 2, shift - shift / 2);
    for (uint index = 4 * lane; index < end; index += 4 * kTeam) {
        prepared.at[index / 4] = shifted(prepared.at[index / 4], shifts) * (index < qv_start ? shares.x : shares.y);
    }
    if (lane != 0 || spare) return;
    OutQuads(pass.row_terms).at[tile.first_row + row] =
        vec4(op.scale * descale * power_of_two(-shifts.x), power_of_two(-shifts.y),
             value_or(op.slopes, q_block.batch, head, 0), value_or(op.mask_scales, q_block.batch, head, 1));
}
