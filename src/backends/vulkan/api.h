// The Vulkan functions, found at run time so that the library starts without a loader or a driver.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <vector>

namespace tilewise::vulkan {

// clang-format off
#define TILEWISE_VULKAN_FUNCTIONS(X)                                                                          \
    X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) X(CmdBindPipeline)  \
    X(CmdCopyBuffer) X(CmdDispatch) X(CmdDispatchIndirect) X(CmdPipelineBarrier) X(CmdPushConstants)          \
    X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines) X(CreateDevice) X(CreatePipelineLayout)    \
    X(CreateSemaphore) X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool) X(DestroyShaderModule)    \
    X(EndCommandBuffer) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(FreeMemory)       \
    X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetPhysicalDeviceFeatures2)  \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2)       \
    X(GetPhysicalDeviceQueueFamilyProperties) X(MapMemory) X(QueueSubmit) X(ResetCommandPool) X(WaitSemaphores)
// clang-format on

struct Api {
    // Starts an instance, which is never destroyed. Throws Unsupported.
    Api();

    VkInstance instance = VK_NULL_HANDLE;
    PFN_vkGetInstanceProcAddr find = nullptr;
#define TILEWISE_DECLARE(name) PFN_vk##name name = nullptr;
    TILEWISE_VULKAN_FUNCTIONS(TILEWISE_DECLARE)
#undef TILEWISE_DECLARE
};

// Vulkan's two calls for a list: query(&count, items).
template <class Item, class Query>
std::vector<Item> list_of(Query query, const Item& blank = {}) {
    uint32_t count = 0;
    query(&count, nullptr);
    std::vector<Item> items(count, blank);
    if (count > 0) query(&count, items.data());
    items.resize(count);
    return items;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

}  // namespace tilewise::vulkan
