// A pool of command buffers, and the commands that they share.
#pragma once

#include <span>

#include "backends/vulkan/buffer.h"

namespace tilewise::vulkan {

class Commands {
public:
    explicit Commands(Gpu& gpu);
    Commands(const Commands&) = delete;
    Commands& operator=(const Commands&) = delete;
    ~Commands();

    // Ends the open command buffer, if there is one, and opens another.
    void begin();
    VkCommandBuffer open() const { return buffers_[used_ - 1]; }

    // Makes what follows wait for all earlier work on the queue, and see what that wrote.
    void barrier() const;

    // The same, for the host.
    void host_barrier() const;
    void copy(const Buffer& from, const Buffer& to, std::span<const VkBufferCopy> regions) const;

    // Submits, one by one, the command buffers that have not been yet.
    Gpu::Ticket submit();
    int64_t waiting() const { return used_ - submitted_; }

    // These need the work to be done. The first lets it all be submitted again, and the second forgets it.
    void rewind() { submitted_ = 0; }
    void clear();

private:
    void end();

    Gpu& gpu_;
    VkCommandPool pool_ = VK_NULL_HANDLE;
    std::vector<VkCommandBuffer> buffers_;
    int64_t used_ = 0;
    int64_t submitted_ = 0;
    bool is_open_ = false;
    Gpu::Ticket last_ticket_ = 0;
};

inline VkBufferCopy region(int64_t from, int64_t to, int64_t bytes) {
    return {static_cast<VkDeviceSize>(from), static_cast<VkDeviceSize>(to), static_cast<VkDeviceSize>(bytes)};
}

}  // namespace tilewise::vulkan
