// Launches that are due, and the CUDA graphs that replay them.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/cuda/driver.h"
#include "backends/replay_policy.h"

namespace tilewise::cuda {

struct Launch {
    CUfunction function;
    unsigned blocks, threads, shared_bytes;
    std::vector<std::byte> job;

    bool operator==(const Launch&) const = default;

    void start(CUstream stream);
};

// Serves any launches of the same kernels. Lengths are data, so mostly nothing else differs either.
class Recording {
public:
    Recording() = default;
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording();

    void record(std::span<Launch> launches);
    bool fits(std::span<const Launch> launches) const;
    void replay(std::span<Launch> launches, CUstream stream);

private:
    CUgraph graph_ = nullptr;
    CUgraphExec executable_ = nullptr;
    std::vector<CUgraphNode> nodes_;
    std::vector<Launch> launches_;
};

// The most recently used ones.
class Recordings {
public:
    // Null if the launches should be started one by one.
    Recording* choose(std::span<Launch> launches, int64_t batch, Traffic& traffic);

private:
    ReplayPolicy policy_;
    std::list<Recording> kept_;
};

}  // namespace tilewise::cuda
