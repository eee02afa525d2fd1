// Device memory that the caller holds, with copies that run while the host goes on.
#pragma once

#include "backends/vulkan/buffer.h"
#include "core/device_buffer.h"

namespace tilewise::vulkan {

class HeldBuffer final : public DeviceBuffer {
public:
    HeldBuffer(Gpu& gpu, int64_t size) : gpu_(gpu), buffer_(gpu, Buffer::Side::device, size) {}
    ~HeldBuffer() override { gpu_.wait_idle(); }

    const Buffer& memory() const { return buffer_; }

    Device device() const override { return Device::vulkan; }
    std::byte* data() const override;
    int64_t size() const override { return buffer_.size(); }
    std::unique_ptr<Event> write(int64_t offset, std::span<const std::byte> source) override;
    std::unique_ptr<Event> read(int64_t offset, std::span<std::byte> target) const override;

private:
    Gpu& gpu_;
    Buffer buffer_;
};

}  // namespace tilewise::vulkan
