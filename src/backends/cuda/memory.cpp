#include "backends/cuda/memory.h"

#include "core/error.h"

namespace tilewise::cuda {
namespace {

template <class Start>
std::unique_ptr<Event> copy(size_t bytes, Start start) {
    if (bytes > 0) {
        const Current current;
        Gpu::check(start(Driver::get()), "copying");
        Gpu::check(Driver::get().cuStreamSynchronize(nullptr), "copying");
    }
    return std::make_unique<Event>();
}

}  // namespace

void FreeMemory::operator()(std::byte* data) const noexcept {
    release_on_gpu([&](const Driver& driver) {
        is_pinned ? driver.cuMemFreeHost(data) : driver.cuMemFree(address_of(data));
    });
}

Memory device_memory(int64_t bytes) {
    const Current current;
    CUdeviceptr address = 0;
    Gpu::check(Driver::get().cuMemAlloc(&address, std::max<int64_t>(bytes, 1)), "allocating");
    return Memory(std::bit_cast<std::byte*>(address));
}

Memory pinned_memory(int64_t bytes) {
    const Current current;
    void* data = nullptr;
    Gpu::check(Driver::get().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_DEVICEMAP), "pinning host memory");
    return {static_cast<std::byte*>(data), {.is_pinned = true}};
}

HeldBuffer::HeldBuffer(std::byte* data, int64_t size) : data_(data), size_(size) {
    const Current current;
    for (const std::byte* end : {data, data + (size - 1)}) {
        int device = -1;
        if (Driver::get().cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                                address_of(end)) != CUDA_SUCCESS)
            reject(end == data ? "data: it is not in" : "size: it reaches out of", " a CUDA device's memory");
        if (device != Gpu::get().device)
            reject("data: it is on CUDA device ", device, ", but this process computes on device ",
                   Gpu::get().device);
    }
}

std::unique_ptr<Event> HeldBuffer::write(int64_t offset, std::span<const std::byte> source) {
    return copy(source.size(), [&](const Driver& driver) {
        return driver.cuMemcpyHtoDAsync(address_of(data_ + offset), source.data(), source.size(), nullptr);
    });
}

std::unique_ptr<Event> HeldBuffer::read(int64_t offset, std::span<std::byte> target) const {
    return copy(target.size(), [&](const Driver& driver) {
        return driver.cuMemcpyDtoHAsync(target.data(), address_of(data_ + offset), target.size(), nullptr);
    });
}

}  // namespace tilewise::cuda
