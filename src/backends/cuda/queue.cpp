#include "backends/cuda/queue.h"

#include "core/error.h"

namespace tilewise::cuda {
namespace {

constexpr int64_t kMostBulkBytes = int64_t{256} << 20;

}  // namespace

void Queue::open(CUstream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    Gpu::check(Driver::get().cuStreamIsCapturing(stream, &capture), "looking at it");
    stream_ = stream;
    is_captured_ = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    has_started_ = false;
    workspace_ = &workspaces_[stream];
    if (is_captured_) workspace_->note_capture();
}

void Queue::upload(const Transfer& transfer) {
    const Place place = staging_.take(std::ssize(transfer.host));
    std::ranges::copy(transfer.host, place.host);
    uploads_.add_alone({place.host, transfer.buffer->data() + transfer.offset}, std::ssize(transfer.host));
}

void Queue::download(const Transfer& transfer) {
    const int64_t bytes = std::ssize(transfer.host);
    const Place place = staging_.take(bytes);
    downloads_.add_alone({place.host, transfer.buffer->data() + transfer.offset}, bytes);
    deliver(bytes_at(place.host, bytes), bytes_at(transfer.host.data(), bytes));
}

void Queue::add_launch(const Kernel& kernel, std::span<const std::byte> job, int64_t most_blocks,
                       int processors) {
    const LoadedKernel loaded = load_kernel(kernel);
    const int64_t blocks = std::clamp<int64_t>(most_blocks, 1, int64_t{processors} * loaded.resident_blocks);
    launches_.push_back({loaded.function,
                         static_cast<unsigned>(blocks),
                         static_cast<unsigned>(kernel.threads),
                         static_cast<unsigned>(kernel.shared_bytes),
                         {job.begin(), job.end()}});
}

void Queue::require_no_capture() const {
    if (is_captured_)
        throw Unsupported(
            "stream: it is being captured, so a call cannot wait for it; all of its tensors, the indices "
            "too, must be on the GPU");
}

void Queue::start(Recording* recording) {
    if (uses_host()) require_no_capture();
    has_started_ = true;
    traffic_.submissions += launches_.empty() ? 0 : 1;
    traffic_.bytes_copied += uploads_.upload(stream_);
    if (recording != nullptr) {
        recording->replay(launches_, stream_);
    } else {
        for (Launch& launch : launches_) launch.start(stream_);
    }
    launches_.clear();
    traffic_.bytes_copied += downloads_.download(stream_);
}

void Queue::wait() { Gpu::check(Driver::get().cuStreamSynchronize(stream_), "waiting for work"); }

void Queue::drain() {
    require_no_capture();
    start();
    wait();
}

void Queue::pace() {
    if (bulk_.taken() == paced_bulk_) return;
    start();
    if (bulk_.taken() >= kMostBulkBytes) {
        wait();
        bulk_.clear();
    }
    paced_bulk_ = bulk_.taken();
}

void Queue::finish(std::optional<int64_t> replayed_batch) {
    const bool may_replay = replayed_batch && !is_captured_ && !has_started_ && !launches_.empty();
    start(may_replay ? recordings_.choose(launches_, *replayed_batch, traffic_) : nullptr);
    if (!uses_host()) return;
    wait();
    workspace_->require_no_fault();
    for (const auto& [from, to] : deliveries_) copy_tensor(from, to);
    deliveries_.clear();
    visitors_.clear();
    staging_.clear();
    bulk_.clear();
    paced_bulk_ = 0;
    // Work on our own stream may run during a capture, where freeing is not safe.
    if (stream_ != Gpu::own_stream()) workspace_->free_outgrown();
}

// The staging memory goes back too, in case memory is what was lacking. Freeing would spoil a capture, but
// then no copy has started.
void Queue::abandon() noexcept {
    if (is_captured_) {
        staging_.clear();
        bulk_.clear();
    } else {
        release_on_gpu([&](const Driver& driver) { driver.cuStreamSynchronize(stream_); });
        staging_ = {};
        bulk_ = {};
    }
    paced_bulk_ = 0;
    uploads_ = downloads_ = {};
    launches_.clear();
    deliveries_.clear();
    visitors_.clear();
}

void Queue::require_no_fault() const {
    for (const auto& [stream, workspace] : workspaces_) workspace.require_no_fault();
}

}  // namespace tilewise::cuda
