// RMS norm, add and gated activation. A workgroup takes a stretch of one row, or for the norm all of it.
#version 450
#include "common.glsl"
#include "decode.glsl"
#include "encode.glsl"

READABLE(RowJobs, Rows, 8);

// Squares are summed at three scales, of which one neither overflows nor underflows: 1, 2^-80 and 2^80.
const vec3 kUnits = vec3(1, 8.271806125530277e-25, 1.2089258196146292e24);

shared vec3 team_sums[kThreads / kTeam];

// As two factors, whose product may not fit a float.
vec2 norm_scale(View x, Address row, uint size, float epsilon) {
    precise vec3 squares = vec3(0);
    for (uint index = thread; index < size; index += kThreads) {
        const vec3 values = value_of(x, row, index) * kUnits;
        squares += values * values;
    }
    squares = vec3(sum_over(kTeam, squares.x), sum_over(kTeam, squares.y), sum_over(kTeam, squares.z));
    if (thread % kTeam == 0) team_sums[thread / kTeam] = squares;
    barrier();
    vec3 total = vec3(0);
    for (uint team = 0; team < kThreads / kTeam; ++team) total += team_sums[team];
    precise vec3 means = total / float(size) + epsilon * kUnits * kUnits;
    vec2 chosen = vec2(kUnits.x, means.x);
    if (means.x > kUnits.z) chosen = vec2(kUnits.y, means.y);
    if (means.x < kUnits.y) chosen = vec2(kUnits.z, means.z);
    return vec2(chosen.x, chosen.y == 0 ? 0.0 : 1 / sqrt(chosen.y));
}

void main() {
    const Rows job = RowJobs(job_address()).at[0];
    const uint size = job.out_rows.size;
    const uint groups_per_row = ceil_div(size, job.group_values);
    const uint row = group_index() / groups_per_row;
    const uvec3 at = uvec3(row / job.inner_size / job.middle_size, row / job.inner_size % job.middle_size, row % job.inner_size);
    const Address first_row = row_of(job.first, at.x, at.y, at.z);
    const Address second_row = row_of(job.second, at.x, at.y, at.z);
    const Address out_row = row_of(job.out_rows, at.x, at.y, at.z);
    vec2 scale = vec2(1);
    if (job.kind == kRmsNorm) scale = norm_scale(job.first, first_row, size, job.epsilon);

    const uint start = group_index() % groups_per_row * job.group_values;
    for (uint index = start + thread; index < min(start + job.group_values, size); index += kThreads) {
        float first = value_of(job.first, first_row, index);
        float second = 1;
        if (job.second.address != 0) second = value_of(job.second, second_row, index);
        if (job.kind >= kSilu) first /= 1 + exp(job.kind == kSilu ? -first : -1.5957691 * first * (1 + 0.044715 * first * first));
        precise float product = first * scale.x * scale.y * second;
        store_in(job.out_rows, out_row, index, job.kind == kAdd ? first + second : product);
    }
}
