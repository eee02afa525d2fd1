// The dispatches that are due.
#pragma once

#include "backends/gpu/replay_cache.h"
#include "backends/vulkan/commands.h"

namespace tilewise::vulkan {

enum class Order { after_earlier, beside_earlier };

// All of a dispatch that a command buffer fixes. The rest is in its jobs::Launch.
struct Step {
    VkPipeline pipeline;
    Order order;
    bool starts_submission;
};

class LaunchList {
public:
    explicit LaunchList(double submission_cost) : submission_cost_(submission_cost) {}

    // Cuts the workgroups into as many dispatches and submissions as the limits need. To keep the steps the
    // same from call to call, the cuts are made for `max_groups`, of which only `groups` run.
    void add(VkPipeline pipeline, Address job, int64_t groups, int64_t max_groups, double group_cost,
             Order order);
    void clear();

    bool empty() const { return steps_.empty(); }
    gpu::Signature signature() const;
    std::span<const jobs::Launch> launches() const { return launches_; }

    // Continues the open command buffer. `table` is where the device will find the launches. If `indirect`
    // holds them, the numbers of workgroups are read from there too.
    void record(Gpu& gpu, Commands& commands, Address table, const Buffer* indirect = nullptr) const;

private:
    double submission_cost_;
    double cost_ = 0;  // of the last submission
    std::vector<Step> steps_;
    std::vector<jobs::Launch> launches_;
};

}  // namespace tilewise::vulkan
