// Pinned host memory with a twin on the device, for tensors that are in host memory.
#pragma once

#include <vector>

#include "backends/cuda/memory.h"
#include "backends/gpu_backend.h"

namespace tilewise::cuda {

struct Place {
    std::byte* host = nullptr;
    std::byte* device = nullptr;

    Place operator+(int64_t bytes) const { return {host + bytes, device + bytes}; }
};

// The same requests get the same places after each `clear`, so a recorded graph still finds them.
class Staging {
public:
    Place take(int64_t bytes);
    int64_t taken() const { return taken_; }

    // No work may still use the memory.
    void clear();

    // Between calls. Gives back memory that they no longer need, which waits for the device.
    void trim();

private:
    struct Pair {
        Memory host, device;
        int64_t size = 0;
    };

    std::vector<Pair> pairs_;
    size_t pairs_in_use_ = 0;
    int64_t used_of_last_ = 0;
    int64_t taken_ = 0;
    int64_t max_taken_ = 0;  // since `trim`
    Surplus surplus_;
};

// Copies that are due in one direction.
class Copies {
public:
    // Each call to the driver takes microseconds, so neighbouring copies become one.
    void add(Place place, int64_t bytes);
    void add_alone(Place place, int64_t bytes);

    bool empty() const { return copies_.empty(); }

    // Both return the bytes that were asked for.
    int64_t upload(CUstream stream);
    int64_t download(CUstream stream);

private:
    struct Copy {
        Place place;
        int64_t bytes;
        bool may_grow;
    };

    template <class Start>
    int64_t start_all(Start start);

    std::vector<Copy> copies_;
    int64_t bytes_ = 0;
};

}  // namespace tilewise::cuda
