// Memory from the driver, and the buffers that callers hold.
#pragma once

#include <bit>

#include "backends/cuda/gpu.h"
#include "core/device_buffer.h"

namespace tilewise::cuda {

inline CUdeviceptr address_of(const std::byte* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

// Freeing waits for the device's work.
struct FreeMemory {
    bool is_pinned = false;
    void operator()(std::byte* data) const noexcept;
};
using Memory = std::unique_ptr<std::byte, FreeMemory>;

// Both throw DeviceOutOfMemory. Pinned memory is the host's, and has the same address on the device.
Memory device_memory(int64_t bytes);
Memory pinned_memory(int64_t bytes);

// Its copies use the default stream, and are done when they return.
class HeldBuffer final : public DeviceBuffer {
public:
    explicit HeldBuffer(int64_t size) : owned_(device_memory(size)), data_(owned_.get()), size_(size) {}

    // Of the caller's memory. Throws InvalidArgument unless that is on our device.
    HeldBuffer(std::byte* data, int64_t size);

    Device device() const override { return Device::cuda; }
    std::byte* data() const override { return data_; }
    int64_t size() const override { return size_; }
    std::unique_ptr<Event> write(int64_t offset, std::span<const std::byte> source) override;
    std::unique_ptr<Event> read(int64_t offset, std::span<std::byte> target) const override;

private:
    Memory owned_;
    std::byte* data_;
    int64_t size_;
};

}  // namespace tilewise::cuda
