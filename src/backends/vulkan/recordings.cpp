#include "backends/vulkan/recordings.h"

#include <cstring>

namespace tilewise::vulkan {
namespace {

uint64_t fingerprint_of(const LaunchList& list) {
    uint64_t hash = 1;
    for (const Step& step : list.steps())
        hash = (hash ^ std::hash<VkPipeline>()(step.pipeline)) * 0x9e3779b97f4a7c15U +
               static_cast<uint64_t>(step.order);
    return hash;
}

}  // namespace

Commands& Recording::prepare(const LaunchList& list) {
    const auto bytes = static_cast<int64_t>(list.launches().size_bytes());
    if (!fits(list)) {
        steps_.clear();
        commands_.clear();
        make_room(host_table_, gpu_, Buffer::Side::host, bytes);
        make_room(device_table_, gpu_, Buffer::Side::device, bytes);
        const VkBufferCopy table = region(0, 0, bytes);
        commands_.begin();
        commands_.copy(*host_table_, *device_table_, {&table, 1});
        list.record(gpu_, commands_, device_table_->address(), device_table_.get());
        steps_ = list.steps();
    }
    std::memcpy(host_table_->mapped(), list.launches().data(), bytes);
    commands_.rewind();
    return commands_;
}

Recording* Recordings::choose(Gpu& gpu, const LaunchList& list, int64_t batch) {
    if (list.empty()) return nullptr;
    auto found =
        std::ranges::find_if(kept_, [&](const Recording& recording) { return recording.fits(list); });
    if (policy_.choose(batch, fingerprint_of(list), found != kept_.end()) == Launching::direct)
        return nullptr;
    if (found == kept_.end()) {
        if (kept_.size() < ReplayPolicy::kRecordings) kept_.emplace_back(gpu);
        found = std::prev(kept_.end());
    }
    kept_.splice(kept_.begin(), kept_, found);
    return &kept_.front();
}

}  // namespace tilewise::vulkan
