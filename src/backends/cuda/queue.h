// Gathers the uploads, launches and downloads of one or more ops, and runs them on a stream.
#pragma once

#include "backends/cuda/fault_log.h"
#include "backends/cuda/kernel_table.h"
#include "backends/cuda/launches.h"
#include "backends/cuda/staging.h"
#include "backends/cuda/workspaces.h"

namespace tilewise::cuda {

// The device must be current for every call.
class Queue {
public:
    explicit Queue(Traffic& traffic) : traffic_(traffic) {}

    // A call's work lies between these.
    void open(CUstream stream);
    void close() noexcept { workspace_.reset(); }

    // Before each op is encoded. The place is given if the call has several.
    void begin(OpRef op, std::optional<size_t> place_in_run = std::nullopt);

    Workspace& workspace() const { return *workspace_; }
    const jobs::FaultSink& fault_sink() const { return fault_sink_; }

    // Using either makes `finish` wait. The first lasts until then. The second, for weights and caches, lasts
    // until the next `pace`.
    Staging& staging() { return staging_; }
    Staging& bulk() { return bulk_; }

    // Uploads come before the launches that are due, and downloads after them.
    Copies& uploads() { return uploads_; }
    Copies& downloads() { return downloads_; }
    void upload(const Transfer& transfer);
    void download(const Transfer& transfer);

    // Copies a staged result into the caller's memory, once all the work has succeeded.
    void deliver(const Tensor& from, const Tensor& to) { deliveries_.emplace_back(from, to); }

    // Host inputs that are on the device already, each with its copy there.
    std::vector<std::pair<Tensor, Tensor>>& visitors() { return visitors_; }

    // The kernels loop, so a launch gets no more blocks than `processors` SMs run at once.
    template <class Job>
    void launch(const Kernel& kernel, const Job& job, int64_t max_blocks,
                int processors = Gpu::get().processors) {
        add_launch(kernel, std::as_bytes(std::span(&job, 1)), max_blocks, processors);
    }

    // After an op. If it had bulk, starts the work, so that the host can go on to stage the next op's.
    void pace();

    // Throws Unsupported.
    void require_no_capture() const;

    // Runs the work so far to its end.
    void drain();

    // Starts what is due, as a graph if `replayed_batch` is set and the policy agrees. If host memory is
    // involved, it also waits and delivers. What was downloaded can be read until the queue is used again.
    void finish(std::optional<int64_t> replayed_batch = std::nullopt);

    // After an exception.
    void abandon() noexcept;

    // Throws InvalidArgument for a wrong index that a kernel has found on any stream.
    void require_no_fault() const { faults_.require_none(); }

private:
    void add_launch(const Kernel& kernel, std::span<const std::byte> job, int64_t max_blocks, int processors);
    void note_use(const Tensor& tensor);
    void start(Recording* recording = nullptr);
    void wait();
    bool uses_host() const { return staging_.taken() + bulk_.taken() > 0; }

    Traffic& traffic_;
    CUstream stream_ = nullptr;
    bool is_captured_ = false;
    bool has_started_ = false;
    bool copies_must_wait_ = false;
    int64_t paced_bulk_ = 0;

    FaultLog faults_;
    jobs::FaultSink fault_sink_;
    Workspaces workspaces_;
    std::shared_ptr<Workspace> workspace_;
    Staging staging_, bulk_;
    Copies uploads_, downloads_;
    std::vector<Launch> launches_;
    Recordings recordings_;
    std::vector<std::pair<Tensor, Tensor>> deliveries_, visitors_;
};

}  // namespace tilewise::cuda
