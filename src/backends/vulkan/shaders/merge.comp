// Combines attention over separate sets of keys. A workgroup takes up to 128 columns of one row.
#version 450
#include "common.glsl"
#include "decode.glsl"
#include "encode.glsl"

READABLE(Merges, Merge, 8);
READABLE(Parts, Part, 8);

uint batch;
uint token;
uint head;

// Some libraries mark an empty part with +inf.
float lse_of(View lse) {
    const float value = value_of(lse, row_of(lse, 0, batch, head), token);
    return floatBitsToUint(value) == 0x7f800000u ? kMinusInfinity : value;
}

void main() {
    const Merge job = Merges(job_address()).at[0];
    const View result = job.result.out_rows;
    const uint groups_per_row = ceil_div(result.size, kThreads);
    const uint column = group_index() % groups_per_row * kThreads + thread;
    if (column >= result.size) return;
    const uint row = group_index() / groups_per_row;
    batch = row / job.heads / job.tokens;
    token = row / job.heads % job.tokens;
    head = row % job.heads;

    Parts parts = Parts(job.parts);
    float max_score = kMinusInfinity;
    for (uint part = 0; part < job.count; ++part) max_score = max(max_score, lse_of(parts.at[part].lse));
    float total = 0;
    for (uint part = 0; part < job.count; ++part) total += exp(lse_of(parts.at[part].lse) - base_of(max_score));
    float sum = 0;
    for (uint part = 0; part < job.count; ++part) {
        const float lse = lse_of(parts.at[part].lse);
        if (floatBitsToUint(lse) == kMinusInfinityBits) continue;  // its values may be anything
        const View rows = parts.at[part].out_rows;
        sum += exp(lse - max_score) / total * value_of(rows, row_of(rows, batch, token, head), column);
    }
    store_in(result, row_of(result, batch, token, head), column, sum);
    const View lse = job.result.lse;
    if (column == 0 && lse.address != 0) {
        store_in(lse, row_of(lse, 0, batch, head), token, total == 0 ? kMinusInfinity : max_score + log(total));
    }
}
