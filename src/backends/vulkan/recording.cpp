#include "backends/vulkan/recording.h"

#include <cstring>

namespace tilewise::vulkan {

Recording::Recording(Gpu& gpu, const LaunchList& list)
    : host_table_(gpu, Buffer::Side::host, std::ssize(std::as_bytes(list.launches()))),
      device_table_(gpu, Buffer::Side::device, host_table_.size()),
      commands_(gpu) {
    const VkBufferCopy table = region(0, 0, host_table_.size());
    commands_.begin();
    commands_.copy(host_table_, device_table_, {&table, 1});
    list.record(gpu, commands_, device_table_.address(), &device_table_);
}

Commands& Recording::prepare(const LaunchList& list) {
    std::memcpy(host_table_.mapped(), list.launches().data(), list.launches().size_bytes());
    commands_.rewind();
    return commands_;
}

}  // namespace tilewise::vulkan
