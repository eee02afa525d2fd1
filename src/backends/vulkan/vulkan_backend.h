#pragma once

#include "backends/vulkan/attention_plan.h"

namespace tilewise::vulkan {

// It touches Vulkan only once it is asked something. Each call returns when its work is done.
class VulkanBackend final : public Backend {
public:
    explicit VulkanBackend(std::optional<Tuning> tuning = std::nullopt) : tuning_(tuning) {}

    std::string_view name() const override { return "vulkan"; }
    DeviceStatus status() const override;
    Traffic traffic() const override { return traffic_; }
    std::optional<std::string> why_not(OpRef op) override;
    std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) override;

    Report run(const Attention& op, const RunOptions& options) override;
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override;
    void multiply(const Matmul& op, const Threads& threads) override;
    void append(const Append& op, const Threads& threads) override;
    void merge(const Merge& op, const Threads& threads) override;

private:
    class ReplayedPlan;

    // Calls encode(stream), and finishes the stream.
    template <class Encode>
    void execute(Encode encode, Recording* recording = nullptr);

    std::optional<Tuning> tuning_;
    Traffic traffic_;
    AttentionPlan plan_;
    std::optional<Stream> stream_;
};

}  // namespace tilewise::vulkan
