// The runtime that CUDA and Vulkan share. A back end adds its kernels, memory, copies and recordings.
#pragma once

#include "backends/gpu/encoder.h"
#include "plan/gpu/grid.h"

namespace tilewise::gpu {

class GpuBackend : public Backend {
public:
    virtual Device device() const = 0;
    std::string_view name() const final { return name_of(device()); }
    Traffic traffic() const override { return traffic_; }

    // The reasons that hold for any GPU.
    std::optional<std::string> why_not(OpRef op) override;

    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) final;
    void compute(const Run& run) final { execute(run, nullptr); }

    // The launches that an attention would get.
    virtual std::vector<Grid> plan(const Attention& op, const RunOptions& options) const = 0;

    // False if one op is launched sooner without a recording.
    virtual bool replays_single_ops() const = 0;

protected:
    // Calls use(encoder) for the tasks. After an exception, nothing of theirs is left due.
    virtual void with_encoder(std::span<const Task> tasks, const std::function<void(Encoder&)>& use) = 0;

    Traffic traffic_;

private:
    class HeldPlan;

    void execute(const Run& run, const BlockMask* held);
};

// Kernels read a value, an index or a quantized block's scale in one piece.
bool is_aligned(const Tensor& tensor);

}  // namespace tilewise::gpu
