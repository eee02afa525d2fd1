#include "backends/vulkan/vulkan_backend.h"

#include "backends/vulkan/held_buffer.h"
#include "backends/vulkan/ops.h"
#include "backends/vulkan/tiles.h"
#include "core/error.h"

namespace tilewise::vulkan {
namespace {

std::optional<std::string> why_not_this(const Matmul& op) {
    if (op.inputs() <= kMaxInputs) return std::nullopt;
    return text("weights: a row may have at most ", kMaxInputs, " inputs");
}

std::optional<std::string> why_not_this(const Merge& op) {
    if (std::ssize(op.parts) <= kMaxParts) return std::nullopt;
    return text("parts: there may be at most ", kMaxParts);
}

std::optional<std::string> why_not_this(const RowOp& op) {
    if (op.kind != RowOp::Kind::rms_norm || op.out.shape[3] <= kMaxNormValues) return std::nullopt;
    return text("x: a row may have at most ", kMaxNormValues, " values");
}

std::optional<std::string> why_not_this(const auto& /*op*/) { return std::nullopt; }

}  // namespace

void VulkanBackend::with_encoder(std::span<const Task> /*tasks*/,
                                 const std::function<void(gpu::Encoder&)>& use) {
    Gpu& gpu = Gpu::get();
    try {
        if (!queue_) queue_.emplace(gpu, tuning_.value_or(Tuning::for_adapter(gpu.adapter)), traffic_);
        queue_->trim();
        use(*queue_);
    } catch (...) {
        queue_.reset();  // which also gives its memory back
        throw;
    }
}

bool is_matrix_tile_built() { return !embedded_code(Shader::matrix_tile).empty(); }

DeviceStatus VulkanBackend::status() const {
    if (const char* failure = Gpu::failure()) return {.obstacle = failure};
    try {
        const Adapter& adapter = Adapter::best();
        return {.description = adapter.description, .is_software = adapter.is_software()};
    } catch (const Unsupported& reason) {
        return {.obstacle = reason.what()};
    }
}

std::optional<std::string> VulkanBackend::why_not(OpRef op) {
    std::optional<std::string> reason = std::visit([](const auto* each) { return why_not_this(*each); }, op);
    return reason ? reason : GpuBackend::why_not(op);
}

std::unique_ptr<DeviceBuffer> VulkanBackend::allocate(int64_t bytes) {
    return std::make_unique<HeldBuffer>(Gpu::get(), bytes);
}

std::vector<Grid> VulkanBackend::plan(const Attention& op, const RunOptions& options) const {
    return plan_attention(op, options, Adapter::best());
}

}  // namespace tilewise::vulkan
