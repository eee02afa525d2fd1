#include "backends/cuda/marking.h"

namespace tilewise::cuda {

jobs::Marks marks_for(const Tensor& mask, const Tiling& tiling) {
    const int64_t tokens = std::min<int64_t>(mask.shape[2], tiling.max_queries);
    return {.batches = narrow(mask.shape[0]),
            .heads = narrow(mask.shape[1]),
            .q_block_count = narrow(ceil_div(tokens, tiling.q_block_tokens)),
            .token_count = narrow(tokens),
            .blocks = narrow(ceil_div(mask.shape[3], kBlockKeys)),
            .q_block_tokens = tiling.q_block_tokens};
}

int64_t q_block_bytes(const jobs::Marks& marks) {
    return marks.count(marks.q_block_count) * static_cast<int64_t>(sizeof(jobs::BlockKeys));
}

int64_t marks_bytes(const jobs::Marks& marks) {
    return round_up(q_block_bytes(marks) + marks.count(marks.token_count) * 8, kChunkBytes);
}

jobs::Marking marking_for(Queue& queue, const Attention& op, const Tensor& mask, bool is_held) {
    jobs::Marking job{.mask = view_of(mask), .floor = op.mask_floor(), .fault = queue.fault_sink()};
    if (job.mask.size == 1) {
        // Its one value stands for every key.
        job.mask.size = kBlockKeys;
        job.mask.alignment = 0;
    }
    if (!op.key_sequences.are_on_device()) {
        job.longest = narrow(op.most_keys());
    } else if (is_held) {
        job.longest = job.mask.size;
    } else {
        job.batches = narrow(op.batches());
        job.keys = input_sequences(queue, op.key_sequences, op.k);
    }
    return job;
}

jobs::Marks mark(Queue& queue, jobs::Marking job, jobs::Marks shape, std::byte* memory) {
    shape.q_blocks = reinterpret_cast<jobs::BlockKeys*>(memory);
    shape.tokens = reinterpret_cast<uint64_t*>(memory + q_block_bytes(shape));
    job.marks = shape;
    queue.launch({"mark"}, job, ceil_div(shape.count(shape.q_block_count), kOpThreads / kLanes));
    if (job.floor > -kInfinity) queue.launch({"mark", "reveal"}, job, shape.rows());
    return shape;
}

ShownKeys::ShownKeys(Queue& queue, const Attention& op, const Tensor& mask) {
    const jobs::Marks shape = marks_for(mask, {.q_block_tokens = 64});
    const Place place = queue.bulk().take(marks_bytes(shape));
    mark(queue, marking_for(queue, op, mask, false), shape, place.device);
    queue.downloads().add(place, q_block_bytes(shape));
    queue.drain();
    batches_ = shape.batches;
    blocks_ = shape.blocks;
    bits_.resize(batches_ * blocks_);
    const int64_t count = shape.count(shape.q_block_count);
    for (int64_t index = 0; index < count; ++index)
        bits_[index / (count / batches_) * blocks_ + index % blocks_] |=
            reinterpret_cast<const jobs::BlockKeys*>(place.host)[index].seen_by_any;
}

}  // namespace tilewise::cuda
