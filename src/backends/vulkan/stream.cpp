#include "backends/vulkan/stream.h"

#include <algorithm>

#include "backends/vulkan/held_buffer.h"

namespace tilewise::vulkan {

Stream::Stream(Gpu& gpu, const Tuning& tuning, Traffic& traffic)
    : gpu_(gpu),
      tuning_(tuning),
      traffic_(traffic),
      staging_(gpu),
      pieces_(gpu),
      commands_(gpu),
      list_(tuning.submission_cost) {}

Address Stream::scratch(int64_t bytes) {
    if (scratch_.empty() || scratch_.back()->size() < bytes)
        make_room(scratch_.emplace_back(), gpu_, Buffer::Side::device, bytes);
    return scratch_.back()->address();
}

void Stream::dispatch(Shader shader, Constants constants, Address job, Groups groups, Order order) {
    constants.unroll = tuning_.unroll;
    list_.add(pipeline_for(gpu_, shader, constants), job, groups.count, groups.maximum, groups.cost, order);
}

void Stream::upload(const Transfer& transfer) {
    const Staging::Place place = staging_.take(std::ssize(transfer.host));
    std::ranges::copy(transfer.host, place.host);
    staging_.upload_to(static_cast<HeldBuffer*>(transfer.buffer)->memory(), transfer.offset, place,
                       std::ssize(transfer.host));
}

void Stream::download(const Transfer& transfer) {
    const int64_t bytes = std::ssize(transfer.host);
    const Staging::Place place = staging_.take(bytes);
    staging_.download_from(static_cast<HeldBuffer*>(transfer.buffer)->memory(), transfer.offset, place,
                           bytes);
    deliver(bytes_at(place.host, bytes), bytes_at(transfer.host.data(), bytes));
}

void Stream::submit(Commands& commands) {
    if (commands.waiting() == 0) return;
    traffic_.submissions += commands.waiting();
    last_ticket_ = commands.submit();
}

// Uploads go to memory that no earlier work uses, so no barrier holds them back.
void Stream::record_work(Recording* recording) {
    Address launches = 0;
    if (recording == nullptr) {
        const auto [room, address] = table<jobs::Launch>(std::ssize(list_.launches()));
        std::ranges::copy(list_.launches(), room.begin());
        launches = address;
    }
    commands_.begin();
    traffic_.bytes_copied += staging_.record_uploads(commands_) + pieces_.record_uploads(commands_);
    if (recording == nullptr) {
        list_.record(gpu_, commands_, launches);
    } else if (!list_.empty()) {
        ++(recording->fits(list_) ? traffic_.replays : traffic_.recordings);
        // It may allocate, and a run that has submitted nothing can still go to the CPU.
        Commands& recorded = recording->prepare(list_);
        submit(commands_);
        submit(recorded);
    }
    list_.clear();
}

void Stream::pace() {
    if (pieces_.taken() >= tuning_.max_pieces * tuning_.piece_bytes) return drain();
    if (pieces_.bytes_to_upload() < tuning_.piece_bytes / 2) return;
    record_work(nullptr);
    submit(commands_);
}

void Stream::drain(Recording* recording) {
    record_work(recording);
    if (staging_.has_downloads()) {
        if (commands_.waiting() == 0) commands_.begin();
        commands_.barrier();
        traffic_.bytes_copied += staging_.record_downloads(commands_);
        commands_.host_barrier();
    }
    submit(commands_);
    gpu_.wait(last_ticket_);
    commands_.clear();
    pieces_.clear();
    if (scratch_.size() > 1) scratch_.erase(scratch_.begin(), scratch_.end() - 1);
}

void Stream::finish(Recording* recording) {
    drain(recording);
    for (const auto& [from, to] : deliveries_) copy_tensor(from, to);
    deliveries_.clear();
    staging_.clear();
}

}  // namespace tilewise::vulkan
