#pragma once

#include <deque>

#include "backends/gpu_backend.h"
#include "backends/vulkan/attention_plan.h"

namespace tilewise::vulkan {

// It touches Vulkan only once it is asked something. Each call returns when its work is done.
class VulkanBackend final : public GpuBackend {
public:
    explicit VulkanBackend(std::optional<Tuning> tuning = std::nullopt) : tuning_(tuning) {}

    std::string_view name() const override { return "vulkan"; }
    DeviceStatus status() const override;
    Traffic traffic() const override { return traffic_; }
    std::optional<std::string> why_not(OpRef op) override;
    std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) override;

    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override;
    void compute(const Run& run) override;

private:
    class ReplayedPlan;

    // Calls encode(stream), and finishes the stream with the recording that it returns, if any.
    template <class Encode>
    void execute(Encode encode);

    std::optional<Tuning> tuning_;
    Traffic traffic_;
    std::deque<AttentionPlan> plans_;  // one for each attention of a run
    Recordings recordings_;
    std::optional<Stream> stream_;
};

// False if glslc was too old for it.
bool is_matrix_tile_built();

}  // namespace tilewise::vulkan
