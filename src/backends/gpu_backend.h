// What the GPUs' back ends have in common.
#pragma once

#include "backends/backend.h"

namespace tilewise {

// All its work goes through `compute`, which it must override. A single op is a run of one, without replay.
class GpuBackend : public Backend {
public:
    Report run(const Attention& op, const RunOptions& options) final { return launch(&op, options); }
    void multiply(const Matmul& op, const Threads& threads) final { launch(&op, {threads, {}}); }
    void append(const Append& op, const Threads& threads) final { launch(&op, {threads, {}}); }
    void merge(const Merge& op, const Threads& threads) final { launch(&op, {threads, {}}); }
    void apply(const RowOp& op, const Threads& threads) final { launch(&op, {threads, {}}); }
    void compute(const Run& run) override = 0;

    // The reasons that hold for any GPU.
    std::optional<std::string> why_not(OpRef op) override;

private:
    Report launch(OpRef op, const RunOptions& options);
};

// Says when memory that was kept from a peak should be given back.
class Surplus {
public:
    // After each use.
    bool has_lasted(int64_t held_bytes, int64_t needed_bytes);

private:
    int sparse_uses_ = 0;  // in a row
};

// Kernels read a value, an index or a quantized block's scale in one piece.
bool is_aligned(const Tensor& tensor);

// The parts of `out` and `lse`, or of a copy of one, that a sequence writes. Unused slots lie outside them.
Tensor written_out(const Attention& op, const Tensor& out, int64_t batch);
Tensor written_lse(const Attention& op, const Tensor& lse, int64_t batch);

}  // namespace tilewise
