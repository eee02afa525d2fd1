// The prefill kernel in plain float32 arithmetic, for any device and cache.
#version 450
#include "attention.glsl"
#include "panel.glsl"

// The queries, the scores and the weights take turns in the left panel.
#define scores left_panel

mat4 patch_scores;

void start_scores() { patch_scores = mat4(0); }

void add_scores() {
    [[dont_unroll]] for (uint which_half = 0; which_half < 2; ++which_half) multiply_half(patch_scores, which_half);
}

void store_scores() {
    [[unroll]] for (uint row = 0; row < 4; ++row) put_left(patch_row + row, patch_quad, patch_scores[row]);
}

#include "prefill.glsl"
