// Merges a tile's KV splits in their order, adds the sink, and writes the outputs. A thread takes one quad of a row.
#version 450
#include "attention.glsl"
#include "encode.glsl"

void main() {
    pass = Passes(job_address()).at[0];
    const View result = op.out_rows;
    const uint column_groups = ceil_div(result.size, kFinishColumns);
    const uint row_groups = ceil_div(pass.max_rows, kFinishRows);
    open_tile(pass.first_tile + group_index() / column_groups / row_groups);
    const uint row = group_index() / column_groups % row_groups * kFinishRows + thread / (kFinishColumns / 4);
    const uint column = group_index() % column_groups * kFinishColumns + thread % (kFinishColumns / 4) * 4;
    if (row >= tile_rows || column >= result.size) return;
    const uint head = head_of(row);
    const Address first = state_of(0, column / op.slice_size, row);
    const Address stride = state_of(1, 0, 0) - state_of(0, 0, 0);
    const uint quad = 1 + column % op.slice_size / 4;

    const float sink = value_or(op.sinks, q_block.batch, head, kMinusInfinity);
    float max_score = sink;
    for (uint kv_split = 0; kv_split < tile.kv_splits; ++kv_split) max_score = max(max_score, Quads(first + kv_split * stride).at[0].x);
    const float base = base_of(max_score);
    precise float total = exp(sink - base);
    precise vec4 sums = vec4(0);
    for (uint kv_split = 0; kv_split < tile.kv_splits; ++kv_split) {
        Quads state = Quads(first + kv_split * stride);
        const float share = exp(state.at[0].x - base);
        total += share * state.at[0].y;
        sums += share * state.at[quad];
    }
    if (total != 0) {
        const float unit = Sequences(op.sequences).at[q_block.batch].weight_unit;
        sums = sums / total / unit * value_or(op.v_descales, q_block.batch, tile.kv_head, 1);
    }
    // A hidden key could otherwise decide the sign of a zero.
    sums = mix(sums, vec4(0), equal(floatBitsToUint(sums), uvec4(0x80000000u)));

    const Token token = Tokens(op.tokens).at[token_place(row)];
    const Address out_row = row_of(result, token.row, token.column, head);
    [[dont_unroll]] for (uint index = column; index < min(column + 4, result.size); ++index) {
        store_in(result, out_row, index, sums.x);
        sums = sums.yzwx;
    }
    const View lse = op.lse;
    if (column == 0 && lse.address != 0) {
        store_in(lse, row_of(lse, 0, token.row, head), token.column, total == 0 ? kMinusInfinity : max_score + log(total));
    }
}
