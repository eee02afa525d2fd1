#pragma once

#include "backends/gpu_backend.h"

namespace tilewise::cuda {

class Queue;
struct AttentionSetup;

// None changes a result beyond rounding.
struct Tuning {
    // The wgmma kernels. By default, only if TILEWISE_CUDA_WGMMA is 1.
    std::optional<bool> warpgroups;

    int processors = 0;  // that attention is planned for; zero for all of the device's

    // Every attention then waits for the device, and reports what it did.
    bool always_counts = false;
};

// It touches the driver only once it is asked something. A call whose tensors are all on the device returns
// as soon as its kernels are launched; any other waits for them.
class CudaBackend final : public GpuBackend {
public:
    explicit CudaBackend(Tuning tuning = {});
    ~CudaBackend() override;

    Tuning& tuning() { return tuning_; }

    std::string_view name() const override { return "cuda"; }
    DeviceStatus status() const override;
    Traffic traffic() const override { return traffic_; }
    std::optional<std::string> why_not(OpRef op) override;
    std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) override;
    std::unique_ptr<DeviceBuffer> wrap(std::byte* data, int64_t bytes) override;
    void set_stream(void* stream) override;
    void wait() override;

    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override;
    void compute(const Run& run) override;

private:
    class HeldPlan;

    AttentionSetup setup_for(Techniques techniques) const;

    // Calls use(queue), on the caller's stream if the work touches the caller's device memory.
    template <class Use>
    void with_queue(bool touches_buffers, Use use);

    Tuning tuning_;
    std::optional<std::string> wrong_variable_;
    Traffic traffic_;
    void* stream_ = nullptr;
    std::unique_ptr<Queue> queue_;
};

}  // namespace tilewise::cuda
