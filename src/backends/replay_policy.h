// Decides whether a GPU records a run's commands, replays them, or launches them directly.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace tilewise {

enum class Launching { direct, record, replay };

class ReplayPolicy {
public:
    // Past this batch, launching is a small part of a step.
    static constexpr int64_t kMaxTokens = 8;

    // As many as a back end should keep.
    static constexpr size_t kRecordings = 64;

    // `fingerprint` is a hash of the commands.
    Launching choose(int64_t batch, uint64_t fingerprint, bool is_recorded) {
        if (batch > kMaxTokens) return Launching::direct;
        if (is_recorded) {
            misses_ = 0;
            return Launching::replay;
        }
        const bool repeats = std::find(seen_.begin(), seen_.end(), fingerprint) != seen_.end();
        seen_[next_++ % seen_.size()] = fingerprint;
        const bool keeps_changing = ++misses_ > kPatience;
        return repeats || (batch <= 1 && !keeps_changing) ? Launching::record : Launching::direct;
    }

private:
    // After this many new runs in a row, a run must repeat before it is recorded.
    static constexpr int64_t kPatience = 4;

    std::array<uint64_t, kRecordings> seen_{};
    size_t next_ = 0;
    int64_t misses_ = 0;
};

}  // namespace tilewise
