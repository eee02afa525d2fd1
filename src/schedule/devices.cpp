#include "schedule/devices.h"

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"

#ifdef TILEWISE_HAS_CUDA
#include "backends/cuda/cuda_backend.h"
#endif
#ifdef TILEWISE_HAS_VULKAN
#include "backends/vulkan/vulkan_backend.h"
#endif

namespace tilewise {

std::vector<Placement> available_backends() {
    std::vector<Placement> backends;
    backends.push_back({Device::cpu, std::make_unique<cpu::CpuBackend>()});
#ifdef TILEWISE_HAS_CUDA
    backends.push_back({Device::cuda, std::make_unique<cuda::CudaBackend>(), true});
#endif
#ifdef TILEWISE_HAS_VULKAN
    backends.push_back({Device::vulkan, std::make_unique<vulkan::VulkanBackend>(), true});
#endif
    return backends;
}

std::optional<std::string> obstacle_to(const Placement& placement, const Settings& settings) {
    if (!settings.allows(placement.device)) return "not allowed by TILEWISE_DEVICES";
    DeviceStatus status = placement.backend->status();
    if (!status.obstacle && status.is_software && !settings.names(placement.device))
        return text(status.description,
                    " is a software driver, which is used only if TILEWISE_DEVICES names it");
    return std::move(status.obstacle);
}

void warn_of_missing_devices(const Settings& settings) {
    for (const Placement& placement : available_backends()) {
        if (!settings.names(placement.device)) continue;
        if (const auto obstacle = obstacle_to(placement, settings))
            settings.log(LogLevel::warning, text(name_of(placement.device), " cannot be used: ", *obstacle));
    }
}

bool may_run(const Settings& settings, Op op) {
    const auto open = [&](const Placement& placement) { return !obstacle_to(placement, settings); };
    return settings.allows(op) && std::ranges::any_of(available_backends(), open);
}

}  // namespace tilewise
