// A launch's shared memory, and the checks of addresses in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cuda_emulator/twin/instructions.h"

namespace tilewise::cuda::emulator {

// The address of its first byte. CUDA keeps the kilobyte below for itself.
constexpr uint32_t kSharedBase = 1024;
constexpr size_t kMaxSharedBytes = 227 << 10;

// All ones are NaN in every float format.
inline void poison(void* target, size_t bytes) { std::memset(target, 0xff, bytes); }

// It has exactly its size, so that AddressSanitizer sees an overrun.
class SharedMemory {
public:
    explicit SharedMemory(size_t bytes);
    ~SharedMemory();
    SharedMemory(const SharedMemory&) = delete;
    SharedMemory& operator=(const SharedMemory&) = delete;

    std::byte* data() const { return data_; }

private:
    std::byte* data_;
};

// Fails the launch unless these bytes, a power of two, are in shared memory and aligned to their size.
size_t checked_offset(const std::byte* pointer, size_t bytes, const char* call, Site site);

}  // namespace tilewise::cuda::emulator
