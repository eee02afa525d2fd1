#include "cuda_emulator/twin/shared_memory.h"

#include <new>

#include "cuda_emulator/twin/grid.h"

namespace tilewise::cuda::emulator {
namespace {

constexpr std::align_val_t kAlignment{1024};

size_t offset_of(const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(running.shared);
}

}  // namespace

SharedMemory::SharedMemory(size_t bytes) : data_(static_cast<std::byte*>(operator new(bytes, kAlignment))) {}
SharedMemory::~SharedMemory() { operator delete(data_, kAlignment); }

uint32_t shared_address(const void* pointer) {
    const size_t offset = offset_of(pointer);
    if (offset > running.shared_bytes) fail({}, "shared_address of what is not in shared memory");
    return kSharedBase + static_cast<uint32_t>(offset);
}

size_t checked_offset(const std::byte* pointer, size_t bytes, const char* call, Site site) {
    const size_t offset = offset_of(pointer);
    if (offset > running.shared_bytes || offset + bytes > running.shared_bytes) {
        fail(site, "%s at byte %td is outside the %zu bytes of shared memory", call,
             static_cast<ptrdiff_t>(offset), running.shared_bytes);
    }
    if ((offset & (bytes - 1)) != 0)
        fail(site, "%s at byte %zu of shared memory is misaligned", call, offset);
    return offset;
}

}  // namespace tilewise::cuda::emulator
