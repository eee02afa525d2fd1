// RMS norm, add and gated activation. A workgroup takes a stretch of one row, or for the norm all of it.
#version 450
#include "common.glsl"
#include "decode.glsl"
#include "encode.glsl"

READABLE(RowJobs, Rows, 8);

shared float team_sums[kThreads / kTeam];

float norm_scale(View x, Address row, uint size, float epsilon) {
    float squares = 0;
    for (uint index = thread; index < size; index += kThreads) {
        const float value = value_of(x, row, index);
        squares += value * value;
    }
    squares = sum_over(kTeam, squares);
    if (thread % kTeam == 0) team_sums[thread / kTeam] = squares;
    barrier();
    squares = 0;
    for (uint team = 0; team < kThreads / kTeam; ++team) squares += team_sums[team];
    const float mean = squares / float(size) + epsilon;
    return mean == 0 ? 0.0 : 1 / sqrt(mean);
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
    float scale = 1;
    if (job.kind == kRmsNorm) scale = norm_scale(job.first, first_row, size, job.epsilon);

    const uint start = group_index() % groups_per_row * job.group_values;
    for (uint index = start + thread; index < min(start + job.group_values, size); index += kThreads) {
        float first = value_of(job.first, first_row, index);
        float second = 1;
        if (job.second.address != 0) second = value_of(job.second, second_row, index);
        if (job.kind >= kSilu) first /= 1 + exp(job.kind == kSilu ? -first : -1.5957691 * first * (1 + 0.044715 * first * first));
        store_in(job.out_rows, out_row, index, job.kind == kAdd ? first + second : first * scale * second);
    }
}
