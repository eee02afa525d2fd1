// The prefill kernel on cooperative matrices, for a float16 cache. A query or weight is the sum of two float16 values,
// which keeps 22 of its bits: one alone would lose a large score's fraction.
#version 450
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "attention.glsl"

// The device's shape, M x K times K x N, and the subgroups in a workgroup.
layout(constant_id = 4) const uint kM = 16;
layout(constant_id = 5) const uint kN = 16;
layout(constant_id = 6) const uint kK = 16;
layout(constant_id = 7) const uint kSubgroups = 4;

#define LeftMatrix coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define RightMatrix coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define SumMatrix coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

// In quads. Both keep rows aligned to 16 bytes.
const uint kPanelStride = kPanelDepth / 4 + 1;
const uint kHalfStride = kPanelDepth / 4 + 2;

shared vec4 scores[kPanelLeft * kPanelStride];
shared f16vec4 left_high[kPanelLeft * kHalfStride];
shared f16vec4 left_low[kPanelLeft * kHalfStride];
shared f16vec4 right_panel[kPanelRight * kHalfStride];

#define patch_row (thread / 16 * 4)
#define patch_quad (thread % 16)

void put_left(uint row, uint quad, vec4 values) {
    // Cut on the bits, since a compiler may drop a conversion there and back.
    const vec4 high = uintBitsToFloat(floatBitsToUint(values) & 0xffffe000u);
    left_high[row * kHalfStride + quad] = f16vec4(high);
    left_low[row * kHalfStride + quad] = f16vec4(values - high);
}

void put_right(uint row, uint quad, vec4 values) { right_panel[row * kHalfStride + quad] = f16vec4(values); }

// Each subgroup takes this many neighbouring matrices of the result, down its columns.
const uint kMatrices = (kPanelLeft / kM) * (kPanelRight / kN) / kSubgroups;
SumMatrix results[kMatrices];

uint result_row(uint index) { return (gl_SubgroupID * kMatrices + index) % (kPanelLeft / kM) * kM; }
uint result_column(uint index) { return (gl_SubgroupID * kMatrices + index) / (kPanelLeft / kM) * kN; }

void start_scores() {
    [[unroll]] for (uint index = 0; index < kMatrices; ++index) results[index] = SumMatrix(0.0);
}

void multiply(bool transposed) {
    [[dont_unroll]] for (uint depth = 0; depth < kPanelDepth; depth += kK) {
        [[unroll]] for (uint index = 0; index < kMatrices; ++index) {
            RightMatrix right;
            if (transposed) {
                coopMatLoad(right, right_panel, result_column(index) * kHalfStride + depth / 4, kHalfStride,
                            gl_CooperativeMatrixLayoutColumnMajor);
            } else {
                coopMatLoad(right, right_panel, depth * kHalfStride + result_column(index) / 4, kHalfStride,
                            gl_CooperativeMatrixLayoutRowMajor);
            }
            LeftMatrix left;
            const uint start = result_row(index) * kHalfStride + depth / 4;
            coopMatLoad(left, left_low, start, kHalfStride, gl_CooperativeMatrixLayoutRowMajor);
            results[index] = coopMatMulAdd(left, right, results[index]);
            coopMatLoad(left, left_high, start, kHalfStride, gl_CooperativeMatrixLayoutRowMajor);
            results[index] = coopMatMulAdd(left, right, results[index]);
        }
    }
}

void add_scores() { multiply(true); }

void store_scores() {
    [[unroll]] for (uint index = 0; index < kMatrices; ++index) {
        coopMatStore(results[index], scores, result_row(index) * kPanelStride + result_column(index) / 4, kPanelStride,
                     gl_CooperativeMatrixLayoutRowMajor);
    }
}

// Which thread holds which value of a matrix is not known, so the result goes through shared memory.
mat4 multiply_untransposed() {
    start_scores();
    multiply(false);
    store_scores();
    barrier();
    mat4 rows;
    [[unroll]] for (uint row = 0; row < 4; ++row) rows[row] = scores[(patch_row + row) * kPanelStride + patch_quad];
    return rows;
}

#include "prefill.glsl"
