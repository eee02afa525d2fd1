// GEMV, for a few tokens, which is bound by memory. A team takes two rows of weights, and each of its
// lanes 32 inputs at a time.
#version 450
#include "matmul.glsl"

#define kTokens kExtent

void main() {
    open_group(kGemvOutputs);
    const uint lane = thread % kTeam;
    const uint own_output = thread / kTeam * 2;
    const Address rows[2] = {weight_row(own_output), weight_row(own_output + 1)};
    Address inputs[kTokens];
    precise vec2 sums[kTokens];
    [[unroll]] for (uint token = 0; token < kTokens; ++token) {
        inputs[token] = token_rows(token).x;
        sums[token] = vec2(0);
    }

    for (uint start = 0; start < job.x.size; start += 32 * kTeam) {
        precise vec2 parts[kTokens];
        [[unroll]] for (uint token = 0; token < kTokens; ++token) parts[token] = vec2(0);
        UNROLLED_FOR(quad, 8) {
            const uint index = start + 32 * lane + 4 * quad;
            const vec4 first = load_quad(kWeightLayout, job.weights, rows[0], index);
            const vec4 second = load_quad(kWeightLayout, job.weights, rows[1], index);
            [[unroll]] for (uint token = 0; token < kTokens; ++token) {
                const vec4 x = load_quad(kInputLayout, job.x, inputs[token], index);
                [[unroll]] for (uint i = 0; i < 4; ++i) parts[token] = fma(vec2(x[i]), vec2(first[i], second[i]), parts[token]);
            }
        }
        UNROLLED_FOR(from, kTeam) {
            [[unroll]] for (uint token = 0; token < kTokens; ++token) sums[token] += subgroupShuffleXor(parts[token], from);
        }
    }
    // Only the first lane has added the parts in their order.
    if (lane != 0) return;
    [[dont_unroll]] for (uint done = 0; done < 2 * kTokens; ++done) {
        float value = 0;
        [[unroll]] for (uint token = 0; token < kTokens; ++token) {
            if (token == done / 2) value = done % 2 == 0 ? sums[token].x : sums[token].y;
        }
        store_output(done / 2, own_output + done % 2, value);
    }
}
