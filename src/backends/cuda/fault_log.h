// Where a context's kernels report a wrong index. The host can read it without waiting.
#pragma once

#include <array>

#include "backends/cuda/kernels/jobs.h"
#include "backends/cuda/memory.h"
#include "core/ops/operation.h"

namespace tilewise::cuda {

class FaultLog {
public:
    FaultLog();

    // A call goes by its number among those of its kind. An op in a run of several goes by its place there,
    // so that its job stays the same from one replay to the next.
    jobs::FaultSink sink_for(OpRef op, std::optional<size_t> place_in_run, bool is_captured);

    // Throws InvalidArgument, once, if a kernel has reported.
    void require_none() const;

    const SharedMemory& memory() const { return memory_; }

private:
    uint64_t* word() const { return reinterpret_cast<uint64_t*>(memory_->get()); }

    SharedMemory memory_;
    std::array<uint64_t, kOpNames.size()> calls_{};  // with indices on the GPU
};

}  // namespace tilewise::cuda
