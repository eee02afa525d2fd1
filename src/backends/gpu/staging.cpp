#include "backends/gpu/staging.h"

#include <utility>

namespace tilewise::gpu {
namespace {

constexpr int64_t kMinChunkBytes = int64_t{4} << 20;
constexpr int64_t kAlignment = 64;

}  // namespace

Place Staging::take(int64_t bytes) {
    bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
    if (chunks_in_use_ == 0 || used_of_last_ + bytes > chunks_[chunks_in_use_ - 1]->twin->size()) {
        if (chunks_in_use_ == chunks_.size()) chunks_.emplace_back();
        std::unique_ptr<Chunk>& chunk = chunks_[chunks_in_use_];
        if (chunk && chunk->twin->size() < bytes) chunk.reset();
        if (!chunk) chunk = make_chunk_(std::max(bytes, kMinChunkBytes));
        ++chunks_in_use_;
        used_of_last_ = 0;
    }
    const Chunk& chunk = *chunks_[chunks_in_use_ - 1];
    taken_ += bytes;
    return Place{chunk.twin.get(), chunk.twin->data(), &chunk, chunk.host} +
           std::exchange(used_of_last_, used_of_last_ + bytes);
}

int64_t Staging::held() const {
    int64_t bytes = 0;
    for (const std::unique_ptr<Chunk>& chunk : chunks_) bytes += chunk ? chunk->twin->size() : 0;
    return bytes;
}

void Staging::clear() {
    chunks_in_use_ = 0;
    max_taken_ = std::max(max_taken_, std::exchange(taken_, 0));
}

void Staging::trim() {
    if (surplus_.has_lasted(held(), std::exchange(max_taken_, 0))) release();
}

void Copies::add(Place place, int64_t bytes) {
    if (bytes == 0) return;
    bytes_ += bytes;
    if (!copies_.empty() && place.buffer == place.chunk->twin.get() &&
        place.buffer == copies_.back().place.buffer) {
        Copy& last = copies_.back();
        // A gap this small holds no other place.
        if (const int64_t gap = place.host - last.place.host - last.bytes; gap >= 0 && gap < kAlignment) {
            last.bytes += gap + bytes;
            return;
        }
    }
    copies_.push_back({place, bytes});
}

int64_t Copies::clear() {
    copies_.clear();
    return std::exchange(bytes_, 0);
}

}  // namespace tilewise::gpu
