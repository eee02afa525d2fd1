// A panel is up to kPanelOutputs rows of one matrix. Every kernel sums one panel at a time.
#pragma once

#include "backends/cpu/kernels/prefetcher.h"

namespace tilewise::cpu::TILEWISE_ISA {

// Asks for the weights that a job will need next, at the pace at which it uses them.
class WeightPrefetcher {
public:
    WeightPrefetcher(const MatmulJob& job, int64_t first_output) {
        const Tensor& weights = job.op.weights;
        if (weights.stride[2] != weights.row_bytes() || first_output >= job.end_output) return;
        at_ = reinterpret_cast<uintptr_t>(weights.row(0, job.matrix, first_output));
        last_ = at_ + (job.end_output - first_output) * weights.stride[2];
    }

    // Of each stream. They lie `gap` bytes apart.
    template <int64_t Bytes, int Streams = 1>
    TILEWISE_INLINE void fetch(int64_t gap = 0) {
        if (at_ >= last_) return;
        TILEWISE_UNROLL
        for (int stream = 0; stream < Streams; ++stream) {
            TILEWISE_UNROLL
            for (int64_t line = 0; line < Bytes; line += kCacheLine) prefetch_line(at_ + stream * gap + line);
        }
        at_ += Bytes;
    }

private:
    uintptr_t at_ = 0;
    uintptr_t last_ = 0;
};

// Rows past the job's last repeat it, so that a kernel needs no special case at the end.
template <size_t Count>
std::array<const std::byte*, Count> weight_rows(const MatmulJob& job, int64_t first_output) {
    std::array<const std::byte*, Count> rows;
    for (size_t row = 0; row < Count; ++row) {
        const int64_t output = std::min(first_output + static_cast<int64_t>(row), job.end_output - 1);
        rows[row] = job.op.weights.row(0, job.matrix, output);
    }
    return rows;
}

constexpr int64_t kPanelSumsBytes = kMaxJobTokens * kPanelOutputs * sizeof(float);

// Calls add(first output, sums, spare memory) for each panel. `sums` is (tokens, kPanelOutputs), and zero.
template <class Add>
void for_each_panel(const MatmulJob& job, Add add) {
    const Tensor& out = job.op.out;
    auto* sums = reinterpret_cast<float*>(job.scratch);
    for (int64_t first = job.first_output; first < job.end_output; first += kPanelOutputs) {
        std::fill_n(sums, job.tokens.size() * kPanelOutputs, 0.0F);
        add(first, sums, job.scratch + kPanelSumsBytes);
        const int64_t count = std::min(kPanelOutputs, job.end_output - first);
        for (size_t token = 0; token < job.tokens.size(); ++token) {
            encode_row(out.format, sums + token * kPanelOutputs, count,
                       job.tokens[token].out + first * out.stride[3], out.stride[3]);
        }
    }
}

}  // namespace tilewise::cpu::TILEWISE_ISA
