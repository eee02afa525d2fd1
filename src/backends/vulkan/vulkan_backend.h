#pragma once

#include "backends/gpu/backend.h"
#include "backends/vulkan/queue.h"

namespace tilewise::vulkan {

// It touches Vulkan only once it is asked something. Each call returns when its work is done.
class VulkanBackend final : public gpu::GpuBackend {
public:
    explicit VulkanBackend(std::optional<Tuning> tuning = std::nullopt) : tuning_(tuning) {}

    Device device() const override { return Device::vulkan; }
    DeviceStatus status() const override;
    std::optional<std::string> why_not(OpRef op) override;
    std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) override;
    std::vector<Grid> plan(const Attention& op, const RunOptions& options) const override;
    bool replays_single_ops() const override { return true; }

protected:
    void with_encoder(std::span<const Task> tasks, const std::function<void(gpu::Encoder&)>& use) override;

private:
    std::optional<Tuning> tuning_;
    std::optional<Queue> queue_;
};

// False if glslc was too old for it.
bool is_matrix_tile_built();

}  // namespace tilewise::vulkan
