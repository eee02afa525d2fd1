#include "backends/cpu/matmul_driver.h"

#include <algorithm>
#include <atomic>

namespace tilewise::cpu {
namespace {

// Each is a few microseconds of work. Reading a weight takes about as long as using it for this many tokens.
constexpr int64_t kMinInputsPerThread = 16'384;
constexpr double kMinProductsPerThread = 250'000;
constexpr int64_t kReadCostInTokens = 4;

// A run of panels starts with nothing prefetched, so it has at least this many products, or a worker's share.
constexpr double kMinProductsPerRun = 6'000'000;

}  // namespace

void MatmulDriver::group_tokens(const Matmul& op, const std::byte* prepared, int64_t row_bytes) {
    sort_rows_by_matrix(op, rows_by_matrix_);
    tokens_.clear();
    for (const auto& [matrix, row] : rows_by_matrix_)
        tokens_.push_back({prepared + op.x_row_of(row) * row_bytes, op.out_data(row)});

    groups_.clear();
    for (int64_t first = 0, end = 0; first < op.rows();) {
        const int64_t matrix = rows_by_matrix_[first].first;
        while (end < op.rows() && rows_by_matrix_[end].first == matrix) ++end;
        const int64_t count = even_part(end - first, kMaxJobTokens);
        groups_.push_back({matrix, std::span(tokens_).subspan(first, count)});
        first += count;
    }
}

int64_t MatmulDriver::run(const Matmul& op, const Threads& threads, ScratchBuffer& workspace) {
    if (op.out.empty()) return 0;
    const int64_t row_bytes = prepared_row_bytes(op);
    std::byte* prepared = nullptr;
    std::byte* scratch = nullptr;
    int64_t prepared_bytes = 0;
    if (__builtin_mul_overflow(op.x_rows(), row_bytes, &prepared_bytes)) throw std::bad_alloc();
    carve(workspace, [&](Arena& arena) {
        prepared = arena.take<std::byte>(prepared_bytes);
        scratch = arena.take<std::byte>(threads.count() * kMatmulScratchBytes);
    });
    group_tokens(op, prepared, row_bytes);
    threads.parallel_ranges(op.x_rows(), ceil_div(kMinInputsPerThread, op.inputs() + 1),
                            [&](int64_t first, int64_t end) {
                                for (int64_t row = first; row < end; ++row)
                                    kernels_.prepare_inputs(op, row, prepared + row * row_bytes);
                            });

    const int64_t panels_per_group = ceil_div(op.outputs(), kPanelOutputs);
    const int64_t panels = std::ssize(groups_) * panels_per_group;
    const double products = static_cast<double>(op.inputs() * op.outputs()) *
                            static_cast<double>(op.rows() + kReadCostInTokens * std::ssize(groups_));
    const auto workers =
        static_cast<int>(std::clamp<double>(products / kMinProductsPerThread, 1,
                                            static_cast<double>(std::min<int64_t>(threads.count(), panels))));

    // Long runs of panels keep the prefetches ahead, and short ones at the end let the workers finish
    // together. Who computes an output does not change its bits.
    const auto runs_each = static_cast<int64_t>(std::max(products / kMinProductsPerRun / workers, 1.0));
    const int64_t min_run = ceil_div(panels, runs_each * workers);
    std::atomic<int64_t> next = 0;
    threads.parallel_for(workers, [&](int worker) {
        for (int64_t first = next; first < panels;) {
            const int64_t place = first % panels_per_group;
            const int64_t share =
                workers == 1 ? panels : std::max((panels - first) / (2 * int64_t{workers}), min_run);
            const int64_t count = std::min(share, panels_per_group - place);
            if (!next.compare_exchange_weak(first, first + count, std::memory_order_relaxed)) continue;
            const Group& group = groups_[first / panels_per_group];
            kernels_.multiply({op, group.matrix, place * kPanelOutputs,
                               std::min((place + count) * kPanelOutputs, op.outputs()), group.tokens,
                               scratch + worker * kMatmulScratchBytes});
            first = next;
        }
    });
    return prepared_bytes + threads.count() * kMatmulScratchBytes;
}

}  // namespace tilewise::cpu
