// A Vulkan buffer with memory of its own.
#pragma once

#include "backends/vulkan/gpu.h"
#include "backends/vulkan/shaders/jobs.h"

namespace tilewise::vulkan {

using jobs::Address;

class Buffer {
public:
    // Shaders use only the device's, and the host only its own.
    enum class Side { device, host };

    // Throws DeviceOutOfMemory. No work may still use it when it is destroyed.
    Buffer(Gpu& gpu, Side side, int64_t size);
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { release(); }

    VkBuffer handle() const { return handle_; }
    int64_t size() const { return size_; }
    Address address() const { return address_; }
    std::byte* mapped() const { return static_cast<std::byte*>(mapped_); }

private:
    void allocate(Side side);
    void release() noexcept;

    Gpu& gpu_;
    int64_t size_;
    VkBuffer handle_ = VK_NULL_HANDLE;
    VkDeviceMemory memory_ = VK_NULL_HANDLE;
    Address address_ = 0;
    void* mapped_ = nullptr;
};

}  // namespace tilewise::vulkan
