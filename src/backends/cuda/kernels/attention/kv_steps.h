// Iterates over a KV split's steps of keys, skips those that the block mask says are empty, and finds their
// rows in the cache.
#pragma once

#include "backends/cuda/kernels/attention/tile.h"

namespace tilewise::cuda {

// The keys of one turn of a KV loop, a bit for each, and which of the tile's rows see them.
struct Step {
    uint64_t seen_by_any = 0;  // zero past the last step
    uint64_t seen_by_all = 0;
    int first_key = 0;
    bool is_biased = false;  // so the mask's values must be read

    TILEWISE_DEVICE bool exists() const { return seen_by_any != 0; }
    TILEWISE_DEVICE bool differs_by_row() const { return seen_by_any != seen_by_all; }
};

// The bits of the keys [first_key, end_key) in the step that begins at key `start`.
template <int kKeys>
TILEWISE_DEVICE uint64_t step_bits(int first_key, int end_key, int start) {
    const auto below = [=](int key) {
        const int count = clamped(key - start, 0, kKeys);
        if constexpr (kKeys < 32)
            return (1U << count) - 1;
        else
            return low_bits(count);
    };
    return below(end_key) & ~below(first_key);
}

TILEWISE_DEVICE int block_of(const jobs::Marks& marks, int key) {
    return marks.blocks > 1 ? key / static_cast<int>(kBlockKeys) : 0;
}

template <int kKeys>
TILEWISE_DEVICE Step step_at(const jobs::Attention& job, const Tile& tile, int index) {
    const int start = index * kKeys;
    Step step{step_bits<kKeys>(tile.first_key, tile.end_key, start),
              step_bits<kKeys>(tile.first_common_key, tile.end_common_key, start), start};
    const jobs::Marks& marks = job.marks;
    if (marks.q_blocks != nullptr) {
        const jobs::BlockKeys mark =
            marks.q_blocks[marks.place(tile.batch, tile.first_head, tile.q_block, marks.q_block_count) +
                           block_of(marks, start)];
        step.seen_by_any &= mark.seen_by_any >> (start % kBlockKeys);
        step.seen_by_all &= mark.seen_by_all >> (start % kBlockKeys);
        step.is_biased = mark.is_biased != 0;
    } else if (job.mask.data != nullptr) {
        step.seen_by_all = 0;
        step.is_biased = true;
    }
    return step;
}

// All of a warp's lanes must iterate together.
template <int kKeys>
class KvSteps {
public:
    // Takes every `turns`th of the KV split's steps.
    TILEWISE_DEVICE KvSteps(const Tile& tile, int turn, int turns)
        : next_(tile.first_key / kKeys + turn * tile.splits + tile.kv_split),
          end_(tile.first_key < tile.end_key ? (tile.end_key - 1) / kKeys + 1 : 0),
          stride_(turns * tile.splits) {}

    TILEWISE_DEVICE Step next(const jobs::Attention& job, const Tile& tile) {
        // Each lane looks at one of the coming steps.
        while (job.marks.q_blocks != nullptr && next_ < end_) {
            const int own = next_ + lane_index() * stride_;
            const uint32_t visible = ptx::ballot(own < end_ && step_at<kKeys>(job, tile, own).exists());
            next_ += (visible != 0 ? ptx::lowest_bit(visible) : kLanes) * stride_;
            if (visible != 0) break;
        }
        if (next_ >= end_) return {};
        next_ += stride_;
        return step_at<kKeys>(job, tile, next_ - stride_);
    }

private:
    int next_, end_, stride_;
};

// The cache slot of one of a step's keys, or none if no row sees that key.
TILEWISE_DEVICE RawSlot locate_key(const jobs::Attention& job, const Tile& tile, const Step& step, int key) {
    if ((step.seen_by_any >> key & 1U) == 0) return {};
    return slot_of(job.keys, tile.sequence.key_row, tile.sequence.key_start + step.first_key + key);
}

// A slot's row of K or V. It is null for no slot, and for a wrong page, which it notes.
TILEWISE_DEVICE const std::byte* cache_row(const jobs::Attention& job, const jobs::View& cache,
                                           const Tile& tile, const RawSlot& slot) {
    if (slot.column < 0) return nullptr;
    if (!has_wrong_page(slot, job.keys)) return cache.row(slot.row.low, slot.column, tile.kv_head);
    notes_of(job).met_wrong_page = 1;
    return nullptr;
}

}  // namespace tilewise::cuda
