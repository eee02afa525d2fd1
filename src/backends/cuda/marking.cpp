#include "backends/cuda/marking.h"

namespace tilewise::cuda {

jobs::Marks marks_for(const Tensor& mask, const Tiling& tiling) {
    const int64_t tokens = std::min<int64_t>(mask.shape[2], tiling.most_queries);
    return {.batches = narrow(mask.shape[0]),
            .heads = narrow(mask.shape[1]),
            .band_count = narrow(ceil_div(tokens, tiling.band_tokens)),
            .token_count = narrow(tokens),
            .blocks = narrow(ceil_div(mask.shape[3], kBlockKeys)),
            .band_tokens = tiling.band_tokens};
}

int64_t band_bytes(const jobs::Marks& marks) {
    return marks.count(marks.band_count) * static_cast<int64_t>(sizeof(jobs::Mark));
}

int64_t marks_bytes(const jobs::Marks& marks) {
    return round_up(band_bytes(marks) + marks.count(marks.token_count) * 8, kChunkBytes);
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
    shape.bands = reinterpret_cast<jobs::Mark*>(memory);
    shape.tokens = reinterpret_cast<uint64_t*>(memory + band_bytes(shape));
    job.marks = shape;
    queue.launch({"mark"}, job, ceil_div(shape.count(shape.band_count), kOpThreads / kLanes));
    if (job.floor > -kInfinity) queue.launch({"mark", "reveal"}, job, shape.rows());
    return shape;
}

ShownKeys::ShownKeys(Queue& queue, const Attention& op, const Tensor& mask) {
    const jobs::Marks shape = marks_for(mask, {.band_tokens = 64});
    const Place place = queue.bulk().take(marks_bytes(shape));
    mark(queue, marking_for(queue, op, mask, false), shape, place.device);
    queue.downloads().add(place, band_bytes(shape));
    queue.drain();
    batches_ = shape.batches;
    blocks_ = shape.blocks;
    bits_.resize(batches_ * blocks_);
    const int64_t count = shape.count(shape.band_count);
    for (int64_t index = 0; index < count; ++index)
        bits_[index / (count / batches_) * blocks_ + index % blocks_] |=
            reinterpret_cast<const jobs::Mark*>(place.host)[index].seen_by_any;
}

}  // namespace tilewise::cuda
