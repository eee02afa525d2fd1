/* Stands before the real loader, which MOCK_VULKAN_REAL names, and fails as its other variables say:
 *
 *   MOCK_VULKAN_LOSE_AFTER=N   loses the device after N more submissions
 *   MOCK_VULKAN_FULL           has no memory left
 *   MOCK_VULKAN_BREAK=BYTES    compiles the shader of that size to one that does nothing
 *   MOCK_VULKAN_PORTABLE       has only drivers like MoltenVK, which an instance must ask for
 */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetInstanceProcAddr find;
static VkInstance the_instance;

#define REAL(name) ((PFN_##name)find(the_instance, #name))

static VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                                VkInstance* instance) {
    if (getenv("MOCK_VULKAN_PORTABLE") && !(info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR))
        return VK_ERROR_INCOMPATIBLE_DRIVER;
    const VkResult result = REAL(vkCreateInstance)(info, allocator, instance);
    the_instance = *instance;
    return result;
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* infos, VkFence fence) {
    static long submissions;
    const char* limit = getenv("MOCK_VULKAN_LOSE_AFTER");
    if (limit && submissions++ >= atol(limit)) return VK_ERROR_DEVICE_LOST;
    return REAL(vkQueueSubmit)(queue, count, infos, fence);
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                         const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
    if (getenv("MOCK_VULKAN_FULL")) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return REAL(vkAllocateMemory)(device, info, allocator, memory);
}

static VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkShaderModule* shader) {
    /* SPIR-V for `void main() {}` in a workgroup of one. */
    static const uint32_t idle[] = {
        0x07230203, 0x10000,    0,       5,       0, 0x20011, 1, 0x3000e, 0, 1,       0x5000f, 5,
        1,          0x6e69616d, 0,       0x60010, 1, 17,      1, 1,       1, 0x20013, 2,       0x30021,
        3,          2,          0x50036, 2,       1, 0,       3, 0x200f8, 4, 0x100fd, 0x10038};
    const char* size = getenv("MOCK_VULKAN_BREAK");
    VkShaderModuleCreateInfo changed = *info;
    if (size && (size_t)atol(size) == info->codeSize) {
        changed.codeSize = sizeof idle;
        changed.pCode = idle;
    }
    return REAL(vkCreateShaderModule)(device, &changed, allocator, shader);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
    if (!find)
        find = (PFN_vkGetInstanceProcAddr)dlsym(dlopen(getenv("MOCK_VULKAN_REAL"), RTLD_NOW),
                                                "vkGetInstanceProcAddr");
    if (strcmp(name, "vkCreateInstance") == 0) return (PFN_vkVoidFunction)create_instance;
    if (strcmp(name, "vkQueueSubmit") == 0) return (PFN_vkVoidFunction)submit;
    if (strcmp(name, "vkAllocateMemory") == 0) return (PFN_vkVoidFunction)allocate;
    if (strcmp(name, "vkCreateShaderModule") == 0) return (PFN_vkVoidFunction)create_shader;
    return find(instance, name);
}
