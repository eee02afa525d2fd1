#include "backends/vulkan/buffer.h"

#include <algorithm>

#include "core/error.h"

namespace tilewise::vulkan {
namespace {

uint32_t choose_memory_type(const Gpu& gpu, Buffer::Side side, uint32_t allowed) {
    VkPhysicalDeviceMemoryProperties memory{};
    gpu.api.GetPhysicalDeviceMemoryProperties(gpu.adapter.handle, &memory);
    const bool host = side == Buffer::Side::host;
    const VkMemoryPropertyFlags needed =
        host ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : 0;
    const VkMemoryPropertyFlags liked =
        host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    for (const VkMemoryPropertyFlags flags : {needed | liked, needed}) {
        for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
            if ((allowed >> type & 1U) != 0 && (memory.memoryTypes[type].propertyFlags & flags) == flags)
                return type;
        }
    }
    throw DeviceOutOfMemory("vulkan: the device has no memory of the kind that a buffer needs");
}

}  // namespace

Buffer::Buffer(Gpu& gpu, Side side, int64_t size) : gpu_(gpu), size_(size) {
    if (size > gpu.adapter.largest_buffer) {
        throw DeviceOutOfMemory(text("vulkan: ", size,
                                     " bytes are more than one buffer can hold on this device, which is ",
                                     gpu.adapter.largest_buffer));
    }
    try {
        allocate(side);
    } catch (...) {
        release();
        throw;
    }
}

void Buffer::allocate(Side side) {
    const Api& api = gpu_.api;
    const char* doing = "allocating a buffer";
    VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                            .size = static_cast<VkDeviceSize>(std::max<int64_t>(size_, 1)),
                            .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (side == Side::device) {
        info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                      VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;
    }
    VkBuffer handle = VK_NULL_HANDLE;
    Gpu::check(api.CreateBuffer(gpu_.device, &info, nullptr, &handle), doing);
    handle_ = handle;

    VkMemoryRequirements needs{};
    api.GetBufferMemoryRequirements(gpu_.device, handle_, &needs);
    const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                              .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                       side == Side::device ? &addressed : nullptr, needs.size,
                                       choose_memory_type(gpu_, side, needs.memoryTypeBits)};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    Gpu::check(api.AllocateMemory(gpu_.device, &request, nullptr, &memory), doing);
    memory_ = memory;
    Gpu::check(api.BindBufferMemory(gpu_.device, handle_, memory_, 0), doing);

    if (side == Side::host)
        return Gpu::check(api.MapMemory(gpu_.device, memory_, 0, VK_WHOLE_SIZE, 0, &mapped_), doing);
    const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = handle_};
    address_ = api.GetBufferDeviceAddress(gpu_.device, &which);
}

void Buffer::release() noexcept {
    if (Gpu::is_inherited()) return;
    gpu_.api.DestroyBuffer(gpu_.device, handle_, nullptr);
    gpu_.api.FreeMemory(gpu_.device, memory_, nullptr);
}

}  // namespace tilewise::vulkan
