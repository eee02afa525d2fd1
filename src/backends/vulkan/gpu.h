// The process's one logical device and queue. Work runs in the order in which it was submitted.
#pragma once

#include <atomic>
#include <mutex>

#include "backends/vulkan/adapter.h"

namespace tilewise::vulkan {

class Gpu {
public:
    // Submissions are numbered from 1.
    using Ticket = uint64_t;

    // Opens it on the first call, and never closes it, since a host may still compute while it exits.
    static Gpu& get();

    // Why the device cannot be used any more, or null.
    static const char* failure();

    // Throws DeviceOutOfMemory or DeviceLost.
    static void check(VkResult result, const char* doing);

    Ticket submit(VkCommandBuffer commands);
    void wait(Ticket ticket) const;

    // For destructors: waits for everything, and says whether objects may be destroyed.
    bool wait_idle() const noexcept;
    static bool is_inherited() noexcept;

    const Adapter& adapter;
    const Api& api;
    VkDevice device = VK_NULL_HANDLE;

private:
    Gpu();
    VkResult try_to_wait(Ticket ticket) const noexcept;

    std::mutex mutex_;
    VkQueue queue_ = VK_NULL_HANDLE;
    VkSemaphore progress_ = VK_NULL_HANDLE;
    std::atomic<Ticket> last_ticket_ = 0;
};

}  // namespace tilewise::vulkan
