// Memory that belongs to a device, and copies to and from it.
#pragma once

#include <algorithm>
#include <span>

#include "core/device.h"
#include "core/limits.h"
#include "core/scratch.h"

namespace tilewise {

// Of each kind of a GPU's scratch memory, this much is never given back.
constexpr int64_t kKeptDeviceBytes = int64_t{256} << 20;

// The end of a copy. This one has already come.
class Event {
public:
    Event() = default;
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    virtual ~Event() = default;

    virtual void wait() {}
};

// Copies and ops on one device take effect in the order of their calls.
class DeviceBuffer {
public:
    DeviceBuffer() = default;
    DeviceBuffer(const DeviceBuffer&) = delete;
    DeviceBuffer& operator=(const DeviceBuffer&) = delete;
    virtual ~DeviceBuffer() = default;

    virtual Device device() const = 0;
    virtual std::byte* data() const = 0;  // an address on the device
    virtual int64_t size() const = 0;

    // Memory that a graph has yet to find, on whichever device needs it.
    virtual bool is_temporary() const { return false; }

    // The source is free again once the call returns. The target is filled once the event has been waited
    // for.
    virtual std::unique_ptr<Event> write(int64_t offset, std::span<const std::byte> source) = 0;
    virtual std::unique_ptr<Event> read(int64_t offset, std::span<std::byte> target) const = 0;
};

class HostBuffer final : public DeviceBuffer {
public:
    explicit HostBuffer(int64_t size) : data_(memory_.reserve(size)), size_(size) {}

    Device device() const override { return Device::cpu; }
    std::byte* data() const override { return data_; }
    int64_t size() const override { return size_; }
    std::unique_ptr<Event> write(int64_t offset, std::span<const std::byte> source) override {
        auto done = std::make_unique<Event>();  // first, since it may fail
        std::ranges::copy(source, data_ + offset);
        return done;
    }
    std::unique_ptr<Event> read(int64_t offset, std::span<std::byte> target) const override {
        auto done = std::make_unique<Event>();
        std::copy_n(data_ + offset, target.size(), target.begin());
        return done;
    }

private:
    ScratchBuffer memory_;
    std::byte* data_;
    int64_t size_;
};

}  // namespace tilewise
