#include "backends/vulkan/vulkan_backend.h"

#include "backends/vulkan/held_buffer.h"
#include "backends/vulkan/ops.h"
#include "core/error.h"

namespace tilewise::vulkan {
namespace {

// Shaders read a value, or a quantized block's scale, in one piece.
std::optional<std::string> why_not_aligned(std::string_view name, const Tensor& tensor) {
    const int64_t alignment = info(tensor.format).alignment();
    auto offsets = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data));
    for (const int64_t stride : tensor.stride) offsets |= stride;
    if (offsets % alignment == 0) return std::nullopt;
    return text(name, ": in a device buffer, its data and strides must be multiples of ", alignment,
                " bytes");
}

std::optional<std::string> why_not_this(const Attention& op) {
    if ((op.k.buffer == nullptr) == (op.v.buffer == nullptr)) return std::nullopt;
    return "k and v must both be in host memory, or both on the device";
}

std::optional<std::string> why_not_this(const Matmul& op) {
    if (op.inputs() <= kMostInputs) return std::nullopt;
    return text("weights: a row may have at most ", kMostInputs, " inputs");
}

std::optional<std::string> why_not_this(const Merge& op) {
    if (std::ssize(op.parts) <= kMostParts) return std::nullopt;
    return text("parts: there may be at most ", kMostParts);
}

std::optional<std::string> why_not_this(const Append& /*op*/) { return std::nullopt; }

}  // namespace

template <class Encode>
void VulkanBackend::execute(Encode encode, Recording* recording) {
    Gpu& gpu = Gpu::get();
    try {
        if (!stream_) stream_.emplace(gpu, tuning_.value_or(Tuning::for_adapter(gpu.adapter)), traffic_);
        encode(*stream_);
        stream_->finish(recording);
    } catch (...) {
        stream_.reset();  // which also gives its memory back
        throw;
    }
}

// Its memory is on the device, so it needs no workspace.
class VulkanBackend::ReplayedPlan final : public BackendPlan {
public:
    ReplayedPlan(VulkanBackend& backend, const Attention& op, const RunOptions& options)
        : backend_(backend), recording_(Gpu::get()) {
        plan_.make(op, options, Adapter::best());
        if (op.mask) backend_.execute([&](Stream& stream) { plan_.mark_ahead(op, stream); });
    }

    int64_t workspace_bytes() const override { return 0; }
    void refit(const Attention& op) override { plan_.refit(op); }
    Report run(const Attention& op, const Threads& /*threads*/, std::byte* /*workspace*/) override {
        backend_.execute([&](Stream& stream) { plan_.encode(op, stream); }, &recording_);
        return plan_.report(op);
    }

private:
    VulkanBackend& backend_;
    AttentionPlan plan_;
    Recording recording_;
};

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
    for_each_tensor(op, [&](std::string_view name, const Tensor& tensor, Access) {
        if (!reason && tensor.buffer != nullptr) reason = why_not_aligned(name, tensor);
    });
    return reason;
}

std::unique_ptr<DeviceBuffer> VulkanBackend::allocate(int64_t bytes) {
    return std::make_unique<HeldBuffer>(Gpu::get(), bytes);
}

Report VulkanBackend::run(const Attention& op, const RunOptions& options) {
    plan_.make(op, options, Adapter::best());
    execute([&](Stream& stream) { plan_.encode(op, stream); });
    return plan_.report(op);
}

std::unique_ptr<BackendPlan> VulkanBackend::plan_ahead(const Attention& op, const RunOptions& options) {
    return std::make_unique<ReplayedPlan>(*this, op, options);
}

void VulkanBackend::multiply(const Matmul& op, const Threads& /*threads*/) {
    execute([&](Stream& stream) { encode(op, stream); });
}

void VulkanBackend::append(const Append& op, const Threads& /*threads*/) {
    execute([&](Stream& stream) { encode(op, stream); });
}

void VulkanBackend::merge(const Merge& op, const Threads& /*threads*/) {
    execute([&](Stream& stream) { encode(op, stream); });
}

}  // namespace tilewise::vulkan
