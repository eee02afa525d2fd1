// The decode kernel, which is bound by memory: K and V go straight to registers, and neighbouring threads read
// neighbouring quads.
#version 450
#include "attention.glsl"

#define kRows kExtent
const uint kPanelStride = kBlockKeys / 4 + 1;

shared vec4 scores[kRows * kPanelStride];
shared vec4 partial_sums[kThreads];

void put_weights(uint row, uint quad, vec4 weights) { scores[row * kPanelStride + quad] = weights; }

#include "softmax.glsl"
#include "walk.glsl"

// Of one quad of columns, over this thread's share of each block's keys.
vec4 sums[kRows];

// A team takes four keys.
void score_block() {
    const uint key_quad = thread / kTeam;
    const uint lane = thread % kTeam;
    vec4 dots[kRows];
    [[unroll]] for (uint row = 0; row < kRows; ++row) dots[row] = vec4(0);
    for (uint index = 4 * lane; index < query_size; index += 4 * kTeam) {
        mat4 quads = mat4(0);
        UNROLLED_FOR(key, 4) quads = mat4(quads[1], quads[2], quads[3], load_key_quad(4 * key_quad + key, index));
        quads = transpose(quads);
        [[unroll]] for (uint row = 0; row < kRows; ++row) dots[row] = add_in_order(dots[row], load_query(row, index), quads);
    }
    vec4 own = vec4(0);
    [[unroll]] for (uint row = 0; row < kRows; ++row) {
        precise vec4 total = dots[row];
        [[unroll]] for (uint gap = 1; gap < kTeam; gap *= 2) total += subgroupShuffleXor(total, gap);
        if (row == lane) own = total;
    }
    if (lane < kRows) scores[lane * kPanelStride + key_quad] = own;
}

void sum_values() {
    const uint quads = slice_size / 4;
    vec4 added[kRows];
    [[unroll]] for (uint row = 0; row < kRows; ++row) added[row] = vec4(0);
    for (uint key_quad = thread / quads; key_quad < kBlockKeys / 4; key_quad += kThreads / quads) {
        mat4 rows = mat4(0);
        UNROLLED_FOR(key, 4) {
            rows = mat4(rows[1], rows[2], rows[3], load_finite_value_quad(4 * key_quad + key, first_column + thread % quads * 4));
        }
        [[unroll]] for (uint row = 0; row < kRows; ++row) {
            added[row] = add_in_order(added[row], scores[row * kPanelStride + key_quad], rows);
        }
    }
    [[unroll]] for (uint row = 0; row < kRows; ++row) {
        precise vec4 total = fma(sums[row], vec4(rescale[row]), added[row]);
        sums[row] = total;
    }
    barrier();
}

void store_sums() {
    const uint quads = slice_size / 4;
    [[dont_unroll]] for (uint row = 0; row < tile_rows; ++row) {
        partial_sums[thread] = sums[0];
        [[unroll]] for (uint later = 1; later < kRows; ++later) sums[later - 1] = sums[later];
        barrier();
        if (thread < quads) {
            precise vec4 total = vec4(0);
            for (uint from = thread; from < kThreads; from += quads) total += partial_sums[from];
            store_quad(row, thread, total);
        }
        barrier();
    }
}

void main() {
    [[unroll]] for (uint row = 0; row < kRows; ++row) sums[row] = vec4(0);
    walk_segment();
}
