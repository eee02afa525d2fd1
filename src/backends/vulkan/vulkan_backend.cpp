#include "backends/vulkan/vulkan_backend.h"

#include "backends/vulkan/held_buffer.h"
#include "backends/vulkan/ops.h"
#include "core/error.h"

namespace tilewise::vulkan {
namespace {

std::optional<std::string> why_not_this(const Attention& /*op*/) { return std::nullopt; }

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

std::optional<std::string> why_not_this(const Append& /*op*/) { return std::nullopt; }

}  // namespace

template <class Encode>
void VulkanBackend::execute(Encode encode) {
    Gpu& gpu = Gpu::get();
    try {
        if (!stream_) stream_.emplace(gpu, tuning_.value_or(Tuning::for_adapter(gpu.adapter)), traffic_);
        stream_->finish(encode(*stream_));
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
        if (op.mask)
            backend_.execute([&](Stream& stream) {
                plan_.mark_ahead(op, stream);
                return nullptr;
            });
    }

    int64_t workspace_bytes() const override { return 0; }
    void refit(const Attention& op) override { plan_.refit(op); }
    Report run(const Attention& op, const Threads& /*threads*/, std::byte* /*workspace*/) override {
        backend_.execute([&](Stream& stream) {
            plan_.encode(op, stream);
            return &recording_;
        });
        return plan_.report(op);
    }

private:
    VulkanBackend& backend_;
    AttentionPlan plan_;
    Recording recording_;
};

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

std::unique_ptr<BackendPlan> VulkanBackend::plan_ahead(const Attention& op, const RunOptions& options) {
    return std::make_unique<ReplayedPlan>(*this, op, options);
}

// Every op is planned anew, since that changes only tables, and gives the bits of a direct launch.
void VulkanBackend::compute(const Run& run) {
    execute([&](Stream& stream) {
        const int64_t submissions = traffic_.submissions;
        for (const Transfer& transfer : run.uploads) stream.upload(transfer);
        for (size_t attentions = 0; const Task& task : run.tasks) {
            std::visit(
                [&]<class Kind>(const Kind* op) {
                    if constexpr (std::same_as<Kind, Attention>) {
                        if (attentions == plans_.size()) plans_.emplace_back();
                        AttentionPlan& plan = plans_[attentions++];
                        plan.make(*op, {run.threads, task.techniques}, stream.gpu().adapter);
                        plan.encode(*op, stream);
                    } else {
                        encode(*op, stream);
                    }
                },
                task.op);
        }
        for (const Transfer& transfer : run.downloads) stream.download(transfer);
        const bool has_started = traffic_.submissions > submissions;
        return has_started ? nullptr : recordings_.choose(stream.gpu(), stream.launches(), run.batch());
    });
    for (size_t attentions = 0; Task & task : run.tasks) {
        if (const auto* op = as<Attention>(task.op)) task.report = plans_[attentions++].report(*op);
    }
}

}  // namespace tilewise::vulkan
