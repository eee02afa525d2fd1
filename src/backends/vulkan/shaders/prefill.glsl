// The prefill kernel, which is bound by arithmetic: each part of K and V is decoded into shared memory once, and serves 32
// rows. The includer supplies the panel, with start_scores, add_scores and store_scores.

const uint kRows = kPanelLeft;
#define kValuePanels kExtent

void put_weights(uint row, uint quad, vec4 weights) { put_left(row, quad, weights); }

#include "softmax.glsl"
#include "walk.glsl"

mat4 sums[kValuePanels];

void score_block() {
    start_scores();
    for (uint start = 0; start < query_size; start += kPanelDepth) {
        const uint index = start + 4 * patch_quad;
        UNROLLED_FOR(turn, kPanelRight / 8) {
            const uint key = 8 * turn + thread / 16;
            put_right(key, patch_quad, load_key_quad(key, index));
        }
        UNROLLED_FOR(turn, 4) put_left(patch_row + turn, patch_quad, load_query(patch_row + turn, index));
        barrier();
        add_scores();
        barrier();
    }
    store_scores();
}

void sum_values() {
    [[dont_unroll]] for (uint panel = 0; panel < kValuePanels; ++panel) {
        const uint start = first_column + panel * kPanelDepth;
        if (start >= values.size) break;
        UNROLLED_FOR(turn, kPanelRight / 8) {
            const uint key = 8 * turn + thread / 16;
            put_right(key, patch_quad, load_finite_value_quad(key, start + 4 * patch_quad));
        }
        barrier();
        // A block is summed apart first, or the rounding errors of a long context would add up.
        const mat4 added = multiply_untransposed();
        [[unroll]] for (uint row = 0; row < 4; ++row) {
            const vec4 rescale_factor = vec4(rescale[patch_row + row]);
            // Constant indices keep the sums in registers.
            [[unroll]] for (uint each = 0; each < kValuePanels; ++each) {
                precise vec4 total = fma(sums[each][row], rescale_factor, added[row]);
                if (each == panel) sums[each][row] = total;
            }
        }
        barrier();
    }
}

void store_sums() {
    [[unroll]] for (uint panel = 0; panel < kValuePanels; ++panel) {
        mat4 rows = sums[panel];
        [[dont_unroll]] for (uint row = 0; row < 4; ++row) {
            store_quad(patch_row + row, panel * (kPanelDepth / 4) + patch_quad, rows[0]);
            rows = mat4(rows[1], rows[2], rows[3], rows[0]);
        }
    }
}

void main() {
    [[unroll]] for (uint panel = 0; panel < kValuePanels; ++panel) sums[panel] = mat4(0);
    walk_segment();
}
