#include "backends/vulkan/commands.h"

#include <utility>

namespace tilewise::vulkan {
namespace {

constexpr const char* kDoing = "recording commands";
constexpr VkPipelineStageFlags kWorkStages = VK_PIPELINE_STAGE_TRANSFER_BIT |
                                             VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT |
                                             VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_SHADER_WRITE_BIT;
constexpr VkAccessFlags kReads =
    VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_INDIRECT_COMMAND_READ_BIT | VK_ACCESS_SHADER_READ_BIT;

void add_barrier(const Api& api, VkCommandBuffer commands, VkPipelineStageFlags stages,
                 VkAccessFlags access) {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, access};
    api.CmdPipelineBarrier(commands, kWorkStages, stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace

Commands::Commands(Gpu& gpu) : gpu_(gpu) {
    const VkCommandPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = gpu.adapter.queue_family};
    Gpu::check(gpu.api.CreateCommandPool(gpu.device, &info, nullptr, &pool_), kDoing);
}

Commands::~Commands() {
    if (!Gpu::is_inherited()) gpu_.api.DestroyCommandPool(gpu_.device, pool_, nullptr);
}

void Commands::begin() {
    end();
    if (used_ == std::ssize(buffers_)) {
        const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_,
                                               VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
        VkCommandBuffer added = VK_NULL_HANDLE;
        Gpu::check(gpu_.api.AllocateCommandBuffers(gpu_.device, &info, &added), kDoing);
        buffers_.push_back(added);
    }
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    Gpu::check(gpu_.api.BeginCommandBuffer(buffers_[used_++], &info), kDoing);
    is_open_ = true;
}

void Commands::end() {
    if (std::exchange(is_open_, false)) Gpu::check(gpu_.api.EndCommandBuffer(open()), kDoing);
}

void Commands::barrier() const { add_barrier(gpu_.api, open(), kWorkStages, kReads | kWrites); }

void Commands::host_barrier() const {
    add_barrier(gpu_.api, open(), VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
}

void Commands::copy(const Buffer& from, const Buffer& to, std::span<const VkBufferCopy> regions) const {
    if (regions.empty()) return;
    gpu_.api.CmdCopyBuffer(open(), from.handle(), to.handle(), static_cast<uint32_t>(regions.size()),
                           regions.data());
}

Gpu::Ticket Commands::submit() {
    end();
    for (; submitted_ < used_; ++submitted_) last_ticket_ = gpu_.submit(buffers_[submitted_]);
    return last_ticket_;
}

void Commands::clear() {
    if (used_ > 0) Gpu::check(gpu_.api.ResetCommandPool(gpu_.device, pool_, 0), kDoing);
    used_ = submitted_ = 0;
    is_open_ = false;
}

}  // namespace tilewise::vulkan
