#include "backends/cuda/cuda_backend.h"

#include <cstdlib>

#include "backends/cuda/attention.h"
#include "backends/cuda/held_buffer.h"
#include "backends/cuda/ops.h"
#include "core/error.h"

namespace tilewise::cuda {
namespace {

// The host must know the indices to choose what it copies.
std::optional<std::string> why_not_placed(OpRef op, std::initializer_list<Named> tensors) {
    if (!has_device_indices(op)) return std::nullopt;
    for (const Named& named : tensors) {
        if (named.tensor != nullptr && named.tensor->buffer == nullptr)
            return text(named.name, ": it must be on the GPU, since the indices are");
    }
    return std::nullopt;
}

std::optional<std::string> why_not_this(const Attention& op) {
    // The kernels count KV splits in 32 bits.
    const int64_t slices = ceil_div(op.value_size(), jobs::kPlainWidth);
    if (!op.out.empty() && op.q.shape[0] * op.q.shape[1] > kMaxLength / 32 / slices / op.heads())
        return "q: it has more than 2^26 rows of 256 values";
    return why_not_placed(&op, {{"k", op.k}, {"out", op.out}, {"lse", op.lse}});
}

std::optional<std::string> why_not_this(const Append& op) {
    if (op.v_cache && is_on_device(op.k_cache) != is_on_device(op.v_cache))
        return "k_cache and v_cache must both be in host memory, or both on the device";
    return why_not_placed(&op, {{"k_cache", op.k_cache}});
}

std::optional<std::string> why_not_this(const Matmul& op) {
    return why_not_placed(&op, {{"weights", op.weights}});
}
std::optional<std::string> why_not_this(const Merge& /*op*/) { return std::nullopt; }
std::optional<std::string> why_not_this(const RowOp& /*op*/) { return std::nullopt; }

bool touches_buffers(OpRef op) {
    bool found = false;
    for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access) {
        found = found || tensor.buffer != nullptr;
    });
    return found;
}

}  // namespace

CudaBackend::CudaBackend(Tuning tuning) : tuning_(tuning) {
    if (tuning_.warpgroups) return;
    const char* variable = std::getenv("TILEWISE_CUDA_WGMMA");
    const std::string_view value = variable != nullptr ? variable : "";
    tuning_.warpgroups = value == "1";
    if (value != "1" && value != "0" && !value.empty())
        wrong_variable_ = text("TILEWISE_CUDA_WGMMA must be 0 or 1, not \"", value, "\"");
}

CudaBackend::~CudaBackend() = default;

template <class Use>
void CudaBackend::with_queue(bool touches_buffers, Use use) {
    const Current current;
    if (!queue_) queue_ = std::make_unique<Queue>(traffic_);
    if (touches_buffers) queue_->require_no_fault();
    queue_->open(touches_buffers ? static_cast<CUstream>(stream_) : Gpu::own_stream());
    try {
        use(*queue_);
        queue_->close();
    } catch (...) {
        queue_->abandon();
        throw;
    }
}

// The device deals its KV splits from the live lengths, so all that is worth holding is the marked mask.
class CudaBackend::HeldPlan final : public BackendPlan {
public:
    HeldPlan(CudaBackend& backend, const Attention& op, Techniques techniques)
        : backend_(backend), setup_(backend.setup_for(techniques)) {
        if (!op.mask) return;
        backend_.with_queue(touches_buffers(&op), [&](Queue& queue) {
            mask_ = hold_mask(op, setup_, queue);
            queue.finish();
        });
        setup_.held_mask = &mask_;
    }

    int64_t workspace_bytes() const override { return 0; }
    void refit(const Attention& /*op*/) override {}
    Report run(const Attention& op, const Threads& /*threads*/, std::byte* /*workspace*/) override {
        Tally tally;
        backend_.with_queue(touches_buffers(&op), [&](Queue& queue) {
            queue.begin(&op);
            tally = encode(op, setup_, backend_.tuning_.always_counts, queue);
            queue.finish();
        });
        return tally.report();
    }

private:
    CudaBackend& backend_;
    AttentionSetup setup_;
    HeldMask mask_;
};

AttentionSetup CudaBackend::setup_for(Techniques techniques) const {
    const Gpu& gpu = Gpu::get();
    return {{tuning_.processors > 0 ? tuning_.processors : gpu.processors, gpu.shared_bytes,
             gpu.capability == 90 && tuning_.warpgroups.value_or(false)},
            techniques};
}

DeviceStatus CudaBackend::status() const {
    if (wrong_variable_) return {.obstacle = wrong_variable_};
    if (auto obstacle = Gpu::obstacle()) return {.obstacle = std::move(obstacle)};
    return {.description = Gpu::get().description};
}

std::optional<std::string> CudaBackend::why_not(OpRef op) {
    std::optional<std::string> reason = std::visit([](const auto* each) { return why_not_this(*each); }, op);
    return reason ? reason : GpuBackend::why_not(op);
}

std::unique_ptr<DeviceBuffer> CudaBackend::allocate(int64_t bytes) {
    return std::make_unique<HeldBuffer>(bytes);
}

std::unique_ptr<DeviceBuffer> CudaBackend::wrap(std::byte* data, int64_t bytes) {
    return std::make_unique<HeldBuffer>(data, bytes);
}

void CudaBackend::set_stream(void* stream) {
    // Its work would run at once on several streams, with one workspace.
    if (stream == CU_STREAM_PER_THREAD) reject("stream: it must be one stream, not cudaStreamPerThread");
    stream_ = stream;
}

void CudaBackend::wait() {
    with_queue(true, [](Queue& queue) {
        queue.drain();
        queue.require_no_fault();
    });
}

std::unique_ptr<BackendPlan> CudaBackend::plan_ahead(const Attention& op, const RunOptions& options) {
    return std::make_unique<HeldPlan>(*this, op, options.techniques);
}

void CudaBackend::compute(const Run& run) {
    std::vector<Tally> tallies(run.tasks.size());
    with_queue(std::ranges::any_of(run.tasks, touches_buffers, &Task::op), [&](Queue& queue) {
        for (const Transfer& transfer : run.uploads) queue.upload(transfer);
        for (size_t index = 0; index < run.tasks.size(); ++index) {
            const Task& task = run.tasks[index];
            queue.begin(task.op, run.tasks.size() > 1 ? std::optional(index) : std::nullopt);
            std::visit(
                [&]<class Kind>(const Kind* op) {
                    if constexpr (std::same_as<Kind, Attention>) {
                        tallies[index] =
                            encode(*op, setup_for(task.techniques), tuning_.always_counts, queue);
                    } else {
                        encode(*op, queue);
                    }
                },
                task.op);
            queue.pace();
        }
        for (const Transfer& transfer : run.downloads) queue.download(transfer);
        // One op is launched sooner without a graph.
        queue.finish(run.tasks.size() > 1 ? std::optional(run.batch()) : std::nullopt);
    });
    for (size_t index = 0; index < run.tasks.size(); ++index)
        run.tasks[index].report = tallies[index].report();
}

}  // namespace tilewise::cuda
