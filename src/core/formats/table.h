// The table of number formats. C++ and GLSL both expand it, so every mapping and list of formats follows from
// it. format.h explains the layouts and the roles.
//
// A row has the format's name here, its name and number in tilewise.h, its name and number in ggml, its
// layout, its roles, and whether Vulkan and CUDA decode it. The CPU decodes them all.
#ifdef __cplusplus
#pragma once
#endif

// clang-format off
#define TILEWISE_FORMATS(ROW) \
    ROW(f32,     F32,      1, "f32",      0, scalar(4), kFloat | kQuery | kMask | kCache | kWeights, YES, YES) \
    ROW(f16,     F16,      2, "f16",      1, scalar(2), kFloat | kQuery | kMask | kCache | kWeights, YES, YES) \
    ROW(bf16,    BF16,     3, "bf16",    30, scalar(2), kFloat | kQuery | kMask | kCache | kWeights, YES, YES) \
    ROW(boolean, BOOL,     4, "",        -1, scalar(1),            kMask,             YES, YES) \
    ROW(q8_0,    Q8_0,     5, "q8_0",     8, codes(8, kSymmetric), kCache | kWeights, YES, YES) \
    ROW(q4_0,    Q4_0,     6, "q4_0",     2, codes(4, kSymmetric), kCache | kWeights, YES, YES) \
    ROW(q4_1,    Q4_1,     7, "q4_1",     3, codes(4, kAffine),    kCache,            YES, YES) \
    ROW(q5_0,    Q5_0,     8, "q5_0",     6, codes(5, kSymmetric), kCache | kWeights, YES, YES) \
    ROW(q5_1,    Q5_1,     9, "q5_1",     7, codes(5, kAffine),    kCache,            YES, YES) \
    ROW(iq4_nl,  IQ4_NL,  10, "iq4_nl",  20, codes(4, kNonLinear), kCache,            YES, YES) \
    ROW(f8_e4m3, F8_E4M3, 11, "f8_e4m3", 43, scalar(1),            kQuery | kCache,   YES, YES) \
    ROW(i32,     I32,     12, "i32",     26, scalar(4),            kIndex,            NO,  YES) \
    ROW(i64,     I64,     13, "i64",     27, scalar(8),            kIndex,            NO,  YES) \
    ROW(mxfp4,   MXFP4,   14, "mxfp4",   39, blocks(32, 17),       kWeights,          YES, YES) \
    ROW(q4_k,    Q4_K,    15, "q4_K",    12, blocks(256, 144),     kWeights,          YES, YES) \
    ROW(q5_k,    Q5_K,    16, "q5_K",    13, blocks(256, 176),     kWeights,          YES, YES) \
    ROW(q6_k,    Q6_K,    17, "q6_K",    14, blocks(256, 210),     kWeights,          YES, YES)
// clang-format on
