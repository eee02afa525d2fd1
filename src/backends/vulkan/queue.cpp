#include "backends/vulkan/queue.h"

#include <utility>

#include "backends/vulkan/held_buffer.h"
#include "backends/vulkan/ops.h"

namespace tilewise::vulkan {
namespace {

int64_t with_room_to_grow(const Gpu& gpu, int64_t bytes) {
    return bytes + std::clamp<int64_t>(gpu.adapter.largest_buffer - bytes, 0, bytes / 4);
}

struct MappedChunk final : gpu::Chunk {
    MappedChunk(Gpu& gpu, int64_t bytes) : mapped(gpu, Buffer::Side::host, bytes) {
        host = mapped.mapped();
        twin = std::make_unique<HeldBuffer>(gpu, bytes);
    }

    Buffer mapped;
};

}  // namespace

Queue::Queue(Gpu& gpu, const Tuning& tuning, Traffic& traffic)
    : Encoder(
          [&gpu](int64_t bytes) { return std::make_unique<MappedChunk>(gpu, with_room_to_grow(gpu, bytes)); },
          {.piece_bytes = tuning.piece_bytes,
           .start_bytes = tuning.piece_bytes / 2,
           .max_bulk_bytes = tuning.max_pieces * tuning.piece_bytes},
          traffic),
      gpu_(gpu),
      tuning_(tuning),
      commands_(gpu),
      list_(tuning.submission_cost) {}

void Queue::launch(gpu::KernelOp op) {
    std::visit([&](const auto* each) { vulkan::launch(*each, *this); }, op);
}

Address Queue::scratch(int64_t bytes) {
    needed_scratch_ = std::max(needed_scratch_, bytes);
    if (scratch_.empty() || scratch_.back()->size() < bytes)
        scratch_.push_back(
            std::make_unique<Buffer>(gpu_, Buffer::Side::device, with_room_to_grow(gpu_, bytes)));
    return scratch_.back()->address();
}

void Queue::dispatch(Shader shader, Constants constants, Address job, Groups groups, Order order) {
    constants.unroll = tuning_.unroll;
    list_.add(pipeline_for(gpu_, shader, constants), job, groups.count, groups.max_count, groups.cost, order);
}

// One command takes all the neighbouring copies between the same two buffers.
void Queue::add_copies(const gpu::Copies& copies, bool is_upload) {
    std::vector<VkBufferCopy> regions;
    const auto due = copies.due();
    for (size_t index = 0; index < due.size(); ++index) {
        const auto& [place, bytes] = due[index];
        const int64_t on_host = place.host - place.chunk->host;
        const int64_t on_device = place.device - place.buffer->data();
        regions.push_back(is_upload ? region(on_host, on_device, bytes) : region(on_device, on_host, bytes));
        const gpu::Place* next = index + 1 < due.size() ? &due[index + 1].place : nullptr;
        if (next != nullptr && next->chunk == place.chunk && next->buffer == place.buffer) continue;
        const Buffer& host = static_cast<const MappedChunk*>(place.chunk)->mapped;
        const Buffer& device = static_cast<const HeldBuffer*>(place.buffer)->memory();
        commands_.copy(is_upload ? host : device, is_upload ? device : host, regions);
        regions.clear();
    }
}

void Queue::submit(Commands& commands) {
    if (commands.waiting() == 0) return;
    traffic_.submissions += commands.waiting();
    last_ticket_ = commands.submit();
}

// Uploads go to memory that no earlier work uses, so no barrier holds them back.
void Queue::submit(gpu::Recording* recording) {
    if (list_.empty() && uploads_.due().empty() && downloads_.due().empty()) return;
    const Address launches = recording == nullptr ? send_all(list_.launches()) : 0;
    commands_.begin();
    add_copies(uploads_, true);
    if (recording == nullptr) {
        list_.record(gpu_, commands_, launches);
    } else {
        submit(commands_);
        submit(static_cast<Recording*>(recording)->prepare(list_));
    }
    list_.clear();
    if (!downloads_.due().empty()) {
        if (commands_.waiting() == 0) commands_.begin();
        commands_.barrier();
        add_copies(downloads_, false);
        commands_.host_barrier();
    }
    submit(commands_);
}

void Queue::wait() {
    gpu_.wait(last_ticket_);
    commands_.clear();
    if (scratch_.size() > 1) scratch_.erase(scratch_.begin(), scratch_.end() - 1);
    if (!scratch_.empty() && surplus_.has_lasted(scratch_[0]->size(), std::exchange(needed_scratch_, 0)))
        scratch_.clear();
}

}  // namespace tilewise::vulkan
