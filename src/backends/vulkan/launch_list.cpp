#include "backends/vulkan/launch_list.h"

#include <algorithm>
#include <bit>

#include "backends/vulkan/pipelines.h"
#include "core/error.h"

namespace tilewise::vulkan {
namespace {

// The least that a device must allow in one dispatch.
constexpr double kMaxGroups = 65'535;

}  // namespace

void LaunchList::add(VkPipeline pipeline, Address job, int64_t groups, int64_t max_groups, double group_cost,
                     Order order) {
    max_groups = std::max({groups, max_groups, int64_t{1}});
    if (max_groups > UINT32_MAX) throw DeviceOutOfMemory("vulkan: the call needs more than 2^32 workgroups");
    const auto at_once =
        static_cast<int64_t>(std::clamp(submission_cost_ / std::max(group_cost, 1.0), 1.0, kMaxGroups));
    for (int64_t first = 0; first < max_groups; first += at_once) {
        const double cost = group_cost * static_cast<double>(std::min(at_once, max_groups - first));
        const bool starts_submission = cost_ > 0 && cost_ + cost > submission_cost_;
        cost_ = starts_submission ? cost : cost_ + cost;
        steps_.push_back({pipeline, first == 0 ? order : Order::beside_earlier, starts_submission});
        const auto count = static_cast<uint32_t>(std::clamp<int64_t>(groups - first, 0, at_once));
        launches_.push_back({{count, 1, 1}, static_cast<uint32_t>(first), job});
    }
}

void LaunchList::clear() {
    cost_ = 0;
    steps_.clear();
    launches_.clear();
}

gpu::Signature LaunchList::signature() const {
    gpu::Signature words;
    for (const Step& step : steps_) {
        words.push_back(std::bit_cast<uint64_t>(step.pipeline));
        words.push_back(2 * static_cast<uint64_t>(step.order) + (step.starts_submission ? 1 : 0));
    }
    return words;
}

void LaunchList::record(Gpu& gpu, Commands& commands, Address table, const Buffer* indirect) const {
    const Api& api = gpu.api;
    for (size_t index = 0; index < steps_.size(); ++index) {
        const Step& step = steps_[index];
        if (step.starts_submission) commands.begin();
        if (index == 0 || step.order == Order::after_earlier) commands.barrier();
        const uint32_t groups = launches_[index].groups[0];
        if (indirect == nullptr && groups == 0) continue;
        const Address launch = table + index * sizeof(jobs::Launch);
        api.CmdBindPipeline(commands.open(), VK_PIPELINE_BIND_POINT_COMPUTE, step.pipeline);
        api.CmdPushConstants(commands.open(), pipeline_layout(gpu), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                             sizeof launch, &launch);
        if (indirect != nullptr) {
            api.CmdDispatchIndirect(commands.open(), indirect->handle(), launch - table);
        } else {
            api.CmdDispatch(commands.open(), groups, 1, 1);
        }
    }
}

}  // namespace tilewise::vulkan
