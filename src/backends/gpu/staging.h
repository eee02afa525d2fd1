// Pinned host memory with a twin on the device, and the copies that are due between the two.
#pragma once

#include <functional>
#include <vector>

#include "core/device_buffer.h"

namespace tilewise::gpu {

// An API derives from it to own the host's side.
struct Chunk {
    Chunk() = default;
    Chunk(const Chunk&) = delete;
    Chunk& operator=(const Chunk&) = delete;
    virtual ~Chunk() = default;

    std::byte* host = nullptr;
    std::unique_ptr<DeviceBuffer> twin;  // of the same size
};

// The two ends of a copy: bytes of a chunk, and of its twin or another buffer.
struct Place {
    const DeviceBuffer* buffer = nullptr;
    std::byte* device = nullptr;
    const Chunk* chunk = nullptr;  // null until the place has a host's end
    std::byte* host = nullptr;

    static Place in(const DeviceBuffer& buffer, int64_t offset) { return {&buffer, buffer.data() + offset}; }
    Place operator+(int64_t bytes) const { return {buffer, device + bytes, chunk, host + bytes}; }
};

// The same requests get the same places after each `clear`, so a recording still finds them.
class Staging {
public:
    // Of at least so many bytes. It throws DeviceOutOfMemory.
    using MakeChunk = std::function<std::unique_ptr<Chunk>(int64_t)>;

    explicit Staging(MakeChunk make_chunk) : make_chunk_(std::move(make_chunk)) {}

    Place take(int64_t bytes);
    int64_t taken() const { return taken_; }
    int64_t held() const;

    // No work may still use the memory.
    void clear();
    void release() { chunks_.clear(); }

    // Between calls. Gives back memory that they no longer need, which waits for the device.
    void trim();

private:
    MakeChunk make_chunk_;
    std::vector<std::unique_ptr<Chunk>> chunks_;
    size_t chunks_in_use_ = 0;
    int64_t used_of_last_ = 0;
    int64_t taken_ = 0;
    int64_t max_taken_ = 0;  // since `trim`
    Surplus surplus_{kKeptDeviceBytes};
};

// The copies that are due in one direction.
class Copies {
public:
    struct Copy {
        Place place;
        int64_t bytes;
    };

    // Each copy takes microseconds to start, so neighbours in a chunk become one.
    void add(Place place, int64_t bytes);
    std::span<const Copy> due() const { return copies_; }

    // Returns the bytes that were asked for.
    int64_t clear();

private:
    std::vector<Copy> copies_;
    int64_t bytes_ = 0;
};

}  // namespace tilewise::gpu
