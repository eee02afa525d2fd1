#include "backends/vulkan/staging.h"

#include <algorithm>
#include <utility>

#include "core/arithmetic.h"

namespace tilewise::vulkan {
namespace {

constexpr int64_t kMinChunkBytes = int64_t{4} << 20;
constexpr int64_t kAlignment = 64;

}  // namespace

Staging::Place Staging::take(int64_t bytes) {
    // Not in `clear`, after which downloads are still read.
    if (std::exchange(must_shrink_, false)) chunks_.clear();
    bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
    if (chunks_in_use_ == 0 || used_of_last_ + bytes > chunks_[chunks_in_use_ - 1].host->size()) {
        if (chunks_in_use_ == chunks_.size()) chunks_.emplace_back();
        Chunk& chunk = chunks_[chunks_in_use_];
        make_room(chunk.host, gpu_, Buffer::Side::host, std::max(bytes, kMinChunkBytes));
        if (chunk.device && chunk.device->size() < chunk.host->size()) chunk.device.reset();
        if (!chunk.device)
            chunk.device = std::make_unique<Buffer>(gpu_, Buffer::Side::device, chunk.host->size());
        ++chunks_in_use_;
        used_of_last_ = 0;
    }
    const Chunk& chunk = chunks_[chunks_in_use_ - 1];
    const int64_t offset = std::exchange(used_of_last_, used_of_last_ + bytes);
    taken_ += bytes;
    return {chunk.host->mapped() + offset, chunk.device->address() + offset, chunks_in_use_ - 1};
}

int64_t Staging::held() const {
    int64_t bytes = 0;
    for (const Chunk& chunk : chunks_) bytes += chunk.host->size();
    return bytes;
}

void Staging::upload(const Place& place, int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    std::vector<VkBufferCopy>& uploads = chunks_[place.chunk].uploads;
    const int64_t start = offset_of(place) + offset;
    // A gap this small holds no other place.
    const int64_t gap =
        uploads.empty() ? -1 : start - static_cast<int64_t>(uploads.back().srcOffset + uploads.back().size);
    if (gap >= 0 && gap < kAlignment) {
        uploads.back().size += gap + bytes;
    } else {
        uploads.push_back(region(start, start, bytes));
    }
    bytes_to_upload_ += bytes;
}

void Staging::download(const Place& place, int64_t bytes) {
    download_from(*chunks_[place.chunk].device, offset_of(place), place, bytes);
}

void Staging::upload_to(const Buffer& target, int64_t offset, const Place& place, int64_t bytes) {
    if (bytes > 0)
        other_uploads_.push_back(
            {chunks_[place.chunk].host.get(), &target, region(offset_of(place), offset, bytes)});
}

void Staging::download_from(const Buffer& source, int64_t offset, const Place& place, int64_t bytes) {
    if (bytes > 0)
        downloads_.push_back(
            {&source, chunks_[place.chunk].host.get(), region(offset, offset_of(place), bytes)});
}

int64_t Staging::record(std::vector<Copy>& copies, const Commands& commands) {
    int64_t bytes = 0;
    for (const Copy& copy : copies) {
        commands.copy(*copy.from, *copy.to, {&copy.bytes, 1});
        bytes += static_cast<int64_t>(copy.bytes.size);
    }
    copies.clear();
    return bytes;
}

int64_t Staging::record_uploads(const Commands& commands) {
    for (size_t index = 0; index < chunks_in_use_; ++index) {
        Chunk& chunk = chunks_[index];
        commands.copy(*chunk.host, *chunk.device, chunk.uploads);
        chunk.uploads.clear();
    }
    return std::exchange(bytes_to_upload_, 0) + record(other_uploads_, commands);
}

int64_t Staging::record_downloads(const Commands& commands) { return record(downloads_, commands); }

void Staging::clear() {
    if (surplus_.has_lasted(held(), taken_)) must_shrink_ = true;
    inputs_.clear();
    chunks_in_use_ = 0;
    taken_ = 0;
}

}  // namespace tilewise::vulkan
