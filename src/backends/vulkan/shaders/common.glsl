// What every shader starts with. Memory is reached by address, so no binding limits a tensor's size.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "jobs.h"

layout(local_size_x = kThreads) in;

// SignedZeroInfNanPreserve. Without it, a driver may assume that nothing is infinite or NaN.
spirv_execution_mode(capabilities = [4466], 4461, 32);

// In the order of pipelines.h's Constants.
layout(constant_id = 0) const uint kUnroll = 1;
layout(constant_id = 1) const uint kFirstLayout = kAnyLayout;
layout(constant_id = 2) const uint kSecondLayout = kAnyLayout;
layout(constant_id = 3) const uint kExtent = 1;

// `count` is a multiple of kUnroll.
#define UNROLLED_FOR(index, count)                                                                    \
    [[dont_unroll]] for (uint index##_first = 0; index##_first < (count); index##_first += kUnroll)   \
        [[unroll]] for (uint index = index##_first, index##_done = 0; index##_done < kUnroll; ++index, ++index##_done)

#define READABLE(Name, Type, alignment) \
    layout(buffer_reference, std430, buffer_reference_align = alignment) restrict readonly buffer Name { Type at[]; }
#define WRITABLE(Name, Type, alignment) \
    layout(buffer_reference, std430, buffer_reference_align = alignment) buffer Name { Type at[]; }

READABLE(Bytes, uint8_t, 1);
READABLE(Halves, uint16_t, 2);
READABLE(Words, uint, 4);
READABLE(WordPairs, uvec2, 8);
READABLE(WordQuads, uvec4, 16);
READABLE(Quads, vec4, 16);
READABLE(Launches, Launch, 8);
WRITABLE(OutBytes, uint8_t, 1);
WRITABLE(OutHalves, uint16_t, 2);
WRITABLE(OutWords, uint, 4);
WRITABLE(OutQuads, vec4, 16);

layout(push_constant) uniform Arguments { Address launch; };

#define thread gl_LocalInvocationID.x

Address job_address() { return Launches(launch).at[0].job; }
uint group_index() { return Launches(launch).at[0].first_group + gl_WorkGroupID.x; }

const uint kMinusInfinityBits = 0xff800000u;
#define kMinusInfinity uintBitsToFloat(kMinusInfinityBits)

uint ceil_div(uint value, uint divisor) { return (value + divisor - 1) / divisor; }

Address step_by(Address address, uint count, int64_t stride) { return address + Address(int64_t(count) * stride); }

Address row_of(View view, uint i, uint j, uint k) {
    return step_by(step_by(step_by(view.address, i, view.strides[0]), j, view.strides[1]), k, view.strides[2]);
}

// Over `lanes` neighbouring threads: a power of two, up to a team.
float max_over(uint lanes, float value) {
    [[unroll]] for (uint gap = 1; gap < lanes; gap *= 2) value = max(value, subgroupShuffleXor(value, gap));
    return value;
}

float sum_over(uint lanes, float value) {
    [[unroll]] for (uint gap = 1; gap < lanes; gap *= 2) value += subgroupShuffleXor(value, gap);
    return value;
}

// What to take from scores before exp, so that a row of nothing but -inf gets weights of zero.
float base_of(float top) { return floatBitsToUint(top) == kMinusInfinityBits ? 0.0 : top; }

// sums + columns * factors. The order is fixed, so every variant of a kernel gives the same bits.
vec4 add_in_order(vec4 sums, vec4 factors, mat4 columns) {
    precise vec4 total = sums;
    [[unroll]] for (uint i = 0; i < 4; ++i) total = fma(vec4(factors[i]), columns[i], total);
    return total;
}
