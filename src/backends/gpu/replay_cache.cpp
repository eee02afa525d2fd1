#include "backends/gpu/replay_cache.h"

namespace tilewise::gpu {

bool ReplayCache::is_worth_recording(const Signature& signature, int64_t batch) {
    uint64_t hash = 1;
    for (const uint64_t word : signature) hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    const bool repeats = std::ranges::find(seen_, hash) != seen_.end();
    seen_[next_++ % seen_.size()] = hash;
    const bool keeps_changing = ++misses_ > kPatience;
    return repeats || (batch <= 1 && !keeps_changing);
}

Recording* ReplayCache::choose(const Signature& signature, int64_t batch, Traffic& traffic,
                               const std::function<std::unique_ptr<Recording>()>& record) {
    if (batch > kMaxTokens || signature.empty()) return nullptr;
    if (const auto found = std::ranges::find(kept_, signature, &Entry::signature); found != kept_.end()) {
        kept_.splice(kept_.begin(), kept_, found);
        misses_ = 0;
        ++traffic.replays;
    } else {
        if (!is_worth_recording(signature, batch)) return nullptr;
        if (kept_.size() == kRecordings) kept_.pop_back();
        kept_.push_front({signature, record()});
        ++traffic.recordings;
    }
    return kept_.front().recording.get();
}

}  // namespace tilewise::gpu
