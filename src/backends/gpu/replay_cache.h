// Decides whether a GPU records a run's launches, replays them, or starts them directly.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <vector>

#include "backends/backend.h"

namespace tilewise::gpu {

// A CUDA graph, or Vulkan's command buffers.
class Recording {
public:
    Recording() = default;
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    virtual ~Recording() = default;
};

// All that a recording fixes of a run's launches, such as their kernels. Tensors and lengths are data.
using Signature = std::vector<uint64_t>;

class ReplayCache {
public:
    // Past this batch, launching is a small part of a step.
    static constexpr int64_t kMaxTokens = 8;

    // The most recently used are kept.
    static constexpr size_t kRecordings = 64;

    // Null if the launches should be started directly.
    Recording* choose(const Signature& signature, int64_t batch, Traffic& traffic,
                      const std::function<std::unique_ptr<Recording>()>& record);

private:
    // After this many new runs in a row, a run must repeat before it is recorded.
    static constexpr int64_t kPatience = 4;

    struct Entry {
        Signature signature;
        std::unique_ptr<Recording> recording;
    };

    bool is_worth_recording(const Signature& signature, int64_t batch);

    std::list<Entry> kept_;
    std::array<uint64_t, kRecordings> seen_{};  // hashes of the last new signatures
    size_t next_ = 0;
    int64_t misses_ = 0;
};

}  // namespace tilewise::gpu
