// RMS norm, add and gated activation, as core's compute_rows defines them.
#include "backends/cuda/kernels/values.h"

namespace tilewise::cuda {

// Of the whole block. It is in double, where no float's square overflows.
TILEWISE_DEVICE float norm_scale(const jobs::Rows& job, const std::byte* row) {
    double squares = 0;
    for (int64_t first = 8 * ptx::thread_index(); first < job.out.size; first += 8 * ptx::block_threads()) {
        const Eight eight = load_eight_values(job.first, row, static_cast<int>(first));
        TILEWISE_UNROLL
        for (const double value : eight.values) squares += value * value;
    }
    squares = sum_lanes(squares);
    double* of_warps = &at<double>(ptx::shared_memory());
    if (lane_index() == 0) of_warps[warp_index()] = squares;
    ptx::sync_block();
    double total = 0;
    for (int warp = 0; warp < block_warps(); ++warp) total += of_warps[warp];
    ptx::sync_block();
    const double mean = total / job.out.size + job.epsilon;
    return mean == 0 ? 0.0F : static_cast<float>(1 / sqrt(mean));
}

TILEWISE_DEVICE float combine(jobs::RowKind kind, float x, float scale, float other) {
    if (kind == jobs::RowKind::add) return x + other;
    if (kind == jobs::RowKind::silu || kind == jobs::RowKind::gelu)
        x /= 1 + expf(kind == jobs::RowKind::silu ? -x : -1.5957691F * x * (1 + 0.044715F * x * x));
    return x * scale * other;
}

TILEWISE_DEVICE void compute_rows(const jobs::Rows& job) {
    const int64_t parts = ceil_div(job.out.size, job.block_values);
    const int64_t pieces = parts * job.shape[0] * job.shape[1] * job.shape[2];
    for (int64_t piece = ptx::block_index(); piece < pieces; piece += ptx::grid_blocks()) {
        const int64_t row = piece / parts;
        const auto row_of = [&](const jobs::View& view) {
            return view.row(row / job.shape[2] / job.shape[1], row / job.shape[2] % job.shape[1],
                            row % job.shape[2]);
        };
        const float scale = job.kind == jobs::RowKind::rms_norm ? norm_scale(job, row_of(job.first)) : 1.0F;
        const int64_t start = piece % parts * job.block_values;
        const auto end = lesser<int64_t>(start + job.block_values, job.out.size);
        for (int64_t first = start + 8 * ptx::thread_index(); first < end;
             first += 8 * ptx::block_threads()) {
            const auto index = static_cast<int>(first);
            Eight values = load_eight_values(job.first, row_of(job.first), index);
            const Eight others = job.second.data != nullptr
                                     ? load_eight_values(job.second, row_of(job.second), index)
                                     : Eight{{1, 1, 1, 1, 1, 1, 1, 1}};
            TILEWISE_UNROLL
            for (int i = 0; i < 8; ++i)
                values.values[i] = combine(job.kind, values.values[i], scale, others.values[i]);
            store_eight_values(job.out, row_of(job.out), index, values);
        }
    }
}

TILEWISE_KERNEL(rows, jobs::Rows, kOpThreads, compute_rows)

}  // namespace tilewise::cuda
