#include "backends/vulkan/gpu.h"

#include <unistd.h>

#include "core/error.h"

namespace tilewise::vulkan {
namespace {

std::atomic<bool> lost{false};

void require_usable() {
    if (const char* reason = Gpu::failure()) throw DeviceLost(text("vulkan: ", reason));
}

}  // namespace

// A forked child has none of the driver's threads, so any call could hang.
bool Gpu::is_inherited() noexcept {
    static const pid_t first_user = getpid();
    return getpid() != first_user;
}

const char* Gpu::failure() {
    if (is_inherited()) return "a forked process cannot use its parent's device";
    return lost ? "the device was lost" : nullptr;
}

Gpu& Gpu::get() {
    require_usable();
    static auto* const gpu = new Gpu;
    return *gpu;
}

void Gpu::check(VkResult result, const char* doing) {
    if (result == VK_SUCCESS) return;
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
        result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_MEMORY_MAP_FAILED) {
        throw DeviceOutOfMemory(text("vulkan: out of memory while ", doing));
    }
    lost = true;
    throw DeviceLost(text("vulkan: the device was lost while ", doing, " (VkResult ", int{result}, ")"));
}

Gpu::Gpu() : adapter(Adapter::best()), api(adapter.api) {
    check(adapter.create_device(&device), "opening it");
    api.GetDeviceQueue(device, adapter.queue_family, 0, &queue_);
    const VkSemaphoreTypeCreateInfo timeline{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                             .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline};
    check(api.CreateSemaphore(device, &info, nullptr, &progress_), "opening it");
}

Gpu::Ticket Gpu::submit(VkCommandBuffer commands) {
    require_usable();
    const std::lock_guard lock(mutex_);
    const Ticket ticket = last_ticket_ + 1;
    const VkTimelineSemaphoreSubmitInfo timeline{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                                 .signalSemaphoreValueCount = 1,
                                                 .pSignalSemaphoreValues = &ticket};
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .pNext = &timeline,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &commands,
                            .signalSemaphoreCount = 1,
                            .pSignalSemaphores = &progress_};
    check(api.QueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "starting work");
    return last_ticket_ = ticket;
}

VkResult Gpu::try_to_wait(Ticket ticket) const noexcept {
    const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                   .semaphoreCount = 1,
                                   .pSemaphores = &progress_,
                                   .pValues = &ticket};
    return api.WaitSemaphores(device, &info, UINT64_MAX);
}

void Gpu::wait(Ticket ticket) const {
    require_usable();
    check(try_to_wait(ticket), "waiting for work");
}

// On a lost device, a wait still returns.
bool Gpu::wait_idle() const noexcept {
    if (is_inherited()) return false;
    if (try_to_wait(last_ticket_) == VK_ERROR_DEVICE_LOST) lost = true;
    return true;
}

}  // namespace tilewise::vulkan
