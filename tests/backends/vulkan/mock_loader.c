/* Stands before the real loader, which MOCK_VULKAN_REAL names, and fails as its other variables say:
 *
 *   MOCK_VULKAN_LOSE_AFTER=N   loses the device after N more submissions
 *   MOCK_VULKAN_LOSE_IN_WAIT   loses it while the host waits
 *   MOCK_VULKAN_FULL           has no memory left
 *   MOCK_VULKAN_FULL_ONCE=N    fails one allocation, after N more, and then unsets the variable
 *   MOCK_VULKAN_REFUSE=BYTES   cannot compile the shader of that size
 *   MOCK_VULKAN_BREAK=BYTES    compiles the shader of that size to one that does nothing
 *   MOCK_VULKAN_PORTABLE       has only drivers like MoltenVK, which an instance must ask for
 *   MOCK_VULKAN_TRACE=FILE     adds a letter to it for each instance (i), barrier (b) and dispatch
 * (d)
 */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetInstanceProcAddr find;
static VkInstance the_instance;

#define REAL(name) ((PFN_##name)find(the_instance, #name))

static long number(const char* text) { return strtol(text, NULL, 10); }

static void trace(char letter) {
    const char* path = getenv("MOCK_VULKAN_TRACE");
    FILE* file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    fputc(letter, file);
    fclose(file);
}

static int counts_down_to_now(const char* variable) {
    const char* value = getenv(variable);
    if (!value) return 0;
    if (number(value) == 0) return unsetenv(variable) == 0;
    char less[24];
    snprintf(less, sizeof less, "%ld", number(value) - 1);
    setenv(variable, less, 1);
    return 0;
}

static VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                                VkInstance* instance) {
    trace('i');
    if (getenv("MOCK_VULKAN_PORTABLE") && !(info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR))
        return VK_ERROR_INCOMPATIBLE_DRIVER;
    const VkResult result = REAL(vkCreateInstance)(info, allocator, instance);
    the_instance = *instance;
    return result;
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* infos, VkFence fence) {
    static long submissions;
    const char* limit = getenv("MOCK_VULKAN_LOSE_AFTER");
    if (limit && submissions++ >= number(limit)) return VK_ERROR_DEVICE_LOST;
    return REAL(vkQueueSubmit)(queue, count, infos, fence);
}

static VkResult wait_for(VkDevice device, const VkSemaphoreWaitInfo* info, uint64_t timeout) {
    const VkResult result = REAL(vkWaitSemaphores)(device, info, timeout);
    return getenv("MOCK_VULKAN_LOSE_IN_WAIT") ? VK_ERROR_DEVICE_LOST : result;
}

static void barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
                    VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier* barriers,
                    uint32_t buffer_count, const VkBufferMemoryBarrier* buffers, uint32_t image_count,
                    const VkImageMemoryBarrier* images) {
    const VkAccessFlags both = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
    if ((before & after & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) && count == 1 &&
        (barriers->srcAccessMask & VK_ACCESS_SHADER_WRITE_BIT) && (barriers->dstAccessMask & both) == both)
        trace('b');
    const PFN_vkCmdPipelineBarrier real = REAL(vkCmdPipelineBarrier);
    real(commands, before, after, flags, count, barriers, buffer_count, buffers, image_count, images);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    trace('d');
    REAL(vkCmdDispatch)(commands, x, y, z);
}

static void dispatch_indirect(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset) {
    trace('d');
    REAL(vkCmdDispatchIndirect)(commands, buffer, offset);
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                         const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
    if (getenv("MOCK_VULKAN_FULL") || counts_down_to_now("MOCK_VULKAN_FULL_ONCE"))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return REAL(vkAllocateMemory)(device, info, allocator, memory);
}

static VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkShaderModule* shader) {
    /* SPIR-V for `void main() {}` in a workgroup of one. */
    static const uint32_t idle[] = {
        0x07230203, 0x10000,    0,       5,       0, 0x20011, 1, 0x3000e, 0, 1,       0x5000f, 5,
        1,          0x6e69616d, 0,       0x60010, 1, 17,      1, 1,       1, 0x20013, 2,       0x30021,
        3,          2,          0x50036, 2,       1, 0,       3, 0x200f8, 4, 0x100fd, 0x10038};
    const char* refused = getenv("MOCK_VULKAN_REFUSE");
    if (refused && (size_t)number(refused) == info->codeSize) return VK_ERROR_UNKNOWN;
    const char* size = getenv("MOCK_VULKAN_BREAK");
    VkShaderModuleCreateInfo changed = *info;
    if (size && (size_t)number(size) == info->codeSize) {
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
    if (strcmp(name, "vkWaitSemaphores") == 0) return (PFN_vkVoidFunction)wait_for;
    if (strcmp(name, "vkCmdPipelineBarrier") == 0) return (PFN_vkVoidFunction)barrier;
    if (strcmp(name, "vkCmdDispatch") == 0) return (PFN_vkVoidFunction)dispatch;
    if (strcmp(name, "vkCmdDispatchIndirect") == 0) return (PFN_vkVoidFunction)dispatch_indirect;
    return find(instance, name);
}
