// Merges partial results, as core's compute_rows does. A thread takes eight values of a row.
#include "backends/cuda/kernels/values.h"

namespace tilewise::cuda {

TILEWISE_DEVICE void merge_eight(const jobs::Merge& job, int64_t row, int first) {
    const jobs::Part* parts = job.more_parts != nullptr ? job.more_parts : job.own_parts;
    const int64_t batch = row / job.heads / job.tokens;
    const int64_t token = row / job.heads % job.tokens;
    const int64_t head = row % job.heads;
    const auto lse_of = [&](const jobs::Part& part) {
        const float lse = value_at(part.lse, part.lse.row(0, batch, head), token);
        return lse == kInfinity ? -kInfinity : lse;
    };
    float max_score = -kInfinity;
    for (int index = 0; index < job.count; ++index) max_score = fmaxf(max_score, lse_of(parts[index]));
    float total = 0;
    for (int index = 0; index < job.count; ++index) {
        const float lse = lse_of(parts[index]);
        if (lse != -kInfinity) total += expf(lse - max_score);
    }
    Eight sums{};
    for (int index = 0; index < job.count; ++index) {
        const jobs::Part& part = parts[index];
        const float lse = lse_of(part);
        if (lse == -kInfinity) continue;
        const float share = expf(lse - max_score) / total;
        const Eight values = load_eight_values(part.out, part.out.row(batch, token, head), first);
        TILEWISE_UNROLL
        for (int i = 0; i < 8; ++i) sums.values[i] = fmaf(share, values.values[i], sums.values[i]);
    }
    const jobs::Part& result = job.result;
    store_eight_values(result.out, result.out.row(batch, token, head), first, sums);
    if (first == 0 && result.lse.data != nullptr)
        store_value(result.lse, result.lse.row(0, batch, head), token, max_score + logf(total));
}

TILEWISE_DEVICE void compute_rows(const jobs::Merge& job) {
    const int64_t eights = ceil_div(job.result.out.size, 8);
    const int64_t pieces = eights * job.batches * job.tokens * job.heads;
    for (int64_t piece = grid_warp_index() * kLanes + lane_index(); piece < pieces;
         piece += grid_warps() * kLanes)
        merge_eight(job, piece / eights, static_cast<int>(piece % eights) * 8);
}

TILEWISE_KERNEL(merge, jobs::Merge, kOpThreads, compute_rows)

}  // namespace tilewise::cuda
