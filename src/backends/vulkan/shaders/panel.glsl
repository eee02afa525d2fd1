// Multiplies two panels in shared memory with plain arithmetic. A thread owns a patch of 4 x 4 of the result.

// In quads. It is odd, so that threads on neighbouring rows meet different banks.
const uint kPanelStride = kPanelDepth / 4 + 1;

shared vec4 left_panel[kPanelLeft * kPanelStride];
shared vec4 right_panel[kPanelRight * kPanelStride];

// Where the patch lies: its first row, and its quad of columns.
#define patch_row (thread / 16 * 4)
#define patch_quad (thread % 16)

// A patch's four rows of the right panel lie 16 apart, so that neighbouring threads read neighbouring rows.
uint right_cell(uint row, uint quad) { return (row % 4 * 16 + row / 4) * kPanelStride + quad; }

void put_left(uint row, uint quad, vec4 values) { left_panel[row * kPanelStride + quad] = values; }
void put_right(uint row, uint quad, vec4 values) { right_panel[right_cell(row, quad)] = values; }

void add_products(inout mat4 sums, uint quad, mat4 right) {
    [[unroll]] for (uint row = 0; row < 4; ++row) {
        sums[row] = add_in_order(sums[row], left_panel[(patch_row + row) * kPanelStride + quad], right);
    }
}

// Adds left times the transpose of right, over half of the depth. Column r of `sums` is row r of the patch.
void multiply_half(inout mat4 sums, uint which_half) {
    UNROLLED_FOR(step, kPanelDepth / 8) {
        const uint quad = which_half * (kPanelDepth / 8) + step;
        mat4 right;
        [[unroll]] for (uint i = 0; i < 4; ++i) right[i] = right_panel[right_cell(4 * patch_quad + i, quad)];
        add_products(sums, quad, transpose(right));
    }
}

// Left times right.
mat4 multiply_untransposed() {
    mat4 sums = mat4(0);
    UNROLLED_FOR(quad, kPanelDepth / 4) {
        mat4 right;
        [[unroll]] for (uint i = 0; i < 4; ++i) right[i] = right_panel[right_cell(4 * quad + i, patch_quad)];
        add_products(sums, quad, right);
    }
    return sums;
}
