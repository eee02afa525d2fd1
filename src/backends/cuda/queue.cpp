#include "backends/cuda/queue.h"

#include "backends/cuda/held_buffer.h"
#include "core/error.h"

namespace tilewise::cuda {
namespace {

constexpr int64_t kMaxBulkBytes = int64_t{256} << 20;

}  // namespace

void Queue::open(CUstream stream) {
    workspace_ = workspaces_.find(stream);
    workspace_->use(faults_.memory());
    stream_ = stream;
    is_captured_ = workspace_->is_captured();
    has_started_ = copies_must_wait_ = false;
    if (is_captured_) return;
    staging_.trim();
    bulk_.trim();
}

void Queue::begin(OpRef op, std::optional<size_t> place_in_run) {
    fault_sink_ = faults_.sink_for(op, place_in_run, is_captured_);
    for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access) { note_use(tensor); });
    if (!has_device_indices(op)) return;
    for (const Named& indices : indices_of(op)) note_use(*indices.tensor);
}

// An event would slow each replay, so a caller who replays on memory of its own also orders the copies.
void Queue::note_use(const Tensor& tensor) {
    const auto* buffer = dynamic_cast<const HeldBuffer*>(tensor.buffer);
    if (buffer == nullptr || (is_captured_ && !buffer->owned())) return;
    if (buffer->owned()) workspace_->use(buffer->owned());
    buffer->note_use(workspace_->end());
    copies_must_wait_ = true;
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

void Queue::add_launch(const Kernel& kernel, std::span<const std::byte> job, int64_t max_blocks,
                       int processors) {
    const LoadedKernel loaded = load_kernel(kernel);
    const int64_t blocks = std::clamp<int64_t>(max_blocks, 1, int64_t{processors} * loaded.resident_blocks);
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
    if (bulk_.taken() >= kMaxBulkBytes) {
        wait();
        bulk_.clear();
    }
    paced_bulk_ = bulk_.taken();
}

void Queue::finish(std::optional<int64_t> replayed_batch) {
    const bool may_replay = replayed_batch && !is_captured_ && !has_started_ && !launches_.empty();
    start(may_replay ? recordings_.choose(launches_, *replayed_batch, traffic_) : nullptr);
    workspace_->trim(stream_);
    if (!uses_host()) {
        if (copies_must_wait_) workspace_->end()->move_to_end(stream_, is_captured_);
        return;
    }
    wait();
    if (stream_ != Gpu::own_stream()) require_no_fault();
    for (const auto& [from, to] : deliveries_) copy_tensor(from, to);
    deliveries_.clear();
    visitors_.clear();
    staging_.clear();
    bulk_.clear();
    paced_bulk_ = 0;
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
    close();
}

}  // namespace tilewise::cuda
