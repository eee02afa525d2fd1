// Device memory is the host's. Tests pass ordinary pointers as the device's too, so unknown ones are
// accepted.
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#include "cuda_emulator/driver/streams.h"
#include "cuda_emulator/twin/shared_memory.h"

namespace tilewise::cuda::emulator {
namespace {

constexpr std::align_val_t kAlignment{256};

struct Allocation {
    size_t bytes;
    bool pinned;
};
auto& allocations = *new std::map<const std::byte*, Allocation, std::greater<>>;
size_t device_bytes = 0;

std::byte* on_host(CUdeviceptr address) {
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// The allocation where these bytes start, if any. Refuses them if they run past its end.
const Allocation* holder_of(const void* pointer, size_t bytes) {
    require(pointer != nullptr);
    const auto* first = static_cast<const std::byte*>(pointer);
    const auto below = allocations.lower_bound(first);
    if (below == allocations.end()) return nullptr;
    const size_t offset = first - below->first;
    if (offset >= below->second.bytes) return nullptr;
    require(bytes <= below->second.bytes - offset);
    return &below->second;
}

bool is_pinned(const void* host, size_t bytes) {
    const Allocation* holder = holder_of(host, bytes);
    require(holder == nullptr || holder->pinned);
    return holder != nullptr;
}

size_t device_capacity() {
    const char* cap = std::getenv("TILEWISE_EMULATED_MEMORY");
    return cap == nullptr ? state().gpu->memory_bytes : std::strtoull(cap, nullptr, 10);
}

void* allocate(size_t bytes, bool pinned) {
    refuse_during_captures();
    require(bytes > 0);
    const size_t capacity = device_capacity();
    require(pinned || (bytes <= capacity && device_bytes <= capacity - bytes), CUDA_ERROR_OUT_OF_MEMORY);
    auto* memory = static_cast<std::byte*>(operator new(bytes, kAlignment));
    poison(memory, bytes);
    allocations[memory] = {bytes, pinned};
    if (!pinned) device_bytes += bytes;
    ++state().allocations;
    state().held_bytes += static_cast<int64_t>(bytes);
    return memory;
}

Work freeing_of(void* pointer, bool pinned) {
    auto* memory = static_cast<std::byte*>(pointer);
    const Allocation allocation = look_up(allocations, memory, CUDA_ERROR_INVALID_VALUE);
    require(allocation.pinned == pinned);
    return [=] {
        if (!pinned) device_bytes -= allocation.bytes;
        state().held_bytes -= static_cast<int64_t>(allocation.bytes);
        allocations.erase(memory);
        operator delete(memory, kAlignment);
    };
}

void release(void* memory, bool pinned) {
    if (memory == nullptr) return;
    const Work free = freeing_of(memory, pinned);
    synchronize_all();
    free();
}

}  // namespace
}  // namespace tilewise::cuda::emulator

using namespace tilewise::cuda::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    return call(Needs::sound_context,
                [&] { *address = reinterpret_cast<CUdeviceptr>(allocate(bytes, false)); });
}

CUresult cuMemFree(CUdeviceptr address) {
    return call(Needs::sound_context, [&] { release(on_host(address), false); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return call(Needs::sound_context, [&] {
        refuse_if_capturing(stream);  // a capture may free only what it has allocated
        submit(stream, freeing_of(on_host(address), false));
    });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
    return call(Needs::sound_context, [&] {
        require((flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                           CU_MEMHOSTALLOC_WRITECOMBINED)) == 0);
        *pointer = allocate(bytes, true);
    });
}

CUresult cuMemFreeHost(void* pointer) {
    return call(Needs::sound_context, [&] { release(pointer, true); });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
    return call(Needs::init, [&] {
        require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_NOT_SUPPORTED);
        require(holder_of(on_host(address), 1) != nullptr);
        *static_cast<int*>(value) = 0;
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr address, const void* source, size_t bytes, CUstream stream) {
    return call(Needs::sound_context, [&] {
        if (bytes == 0) return;
        std::byte* target = on_host(address);
        holder_of(target, bytes);
        if (is_pinned(source, bytes)) return submit(stream, [=] { std::memcpy(target, source, bytes); });
        // Pageable memory is staged before the call returns.
        refuse_if_capturing(stream);
        const auto* first = static_cast<const std::byte*>(source);
        submit(stream, [=, staged = std::vector(first, first + bytes)] {
            std::memcpy(target, staged.data(), bytes);
        });
    });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr address, size_t bytes, CUstream stream) {
    return call(Needs::sound_context, [&] {
        if (bytes == 0) return;
        const std::byte* source = on_host(address);
        holder_of(source, bytes);
        if (is_pinned(target, bytes)) return submit(stream, [=] { std::memcpy(target, source, bytes); });
        // A copy to pageable memory has ended when the call returns.
        synchronize(stream);
        std::memcpy(target, source, bytes);
    });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    return call(Needs::sound_context, [&] {
        if (bytes == 0) return;
        holder_of(on_host(address), bytes);
        submit(stream, [=] { std::memset(on_host(address), value, bytes); });
    });
}

// How a test reads and writes device memory in a stream's order. The function must not call the driver.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    return call(Needs::sound_context, [&] { submit(stream, [=] { function(data); }); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
