// The rows of K or V that a chunk of keys needs: finding them, fetching them early, and widening them.
#pragma once

#include "backends/cpu/kernels/widen.h"

namespace tilewise::cpu::TILEWISE_ISA {

// Slots past a chunk's count repeat its last row, so a register tile needs no special case at the end.
constexpr int kSpareSlots = 8;
using RowPointers = std::array<const std::byte*, kMaxChunkKeys + kSpareSlots>;

inline void find_rows(const SpanJob& job, const Tensor& cache, const KeyChunk& chunk, RowPointers& rows) {
    const int64_t batch = job.band().batch;
    const int64_t kv_head = job.tile().first_kv_head;
    const int count = chunk.count;
    for (int slot = 0; slot < count; ++slot)
        rows[slot] = Attention::cache_row(cache, batch, chunk.keys[slot], kv_head);
    if (count > 0) std::fill_n(&rows[count], kSpareSlots, rows[count - 1]);
}

// Float32 copies of one chunk's rows of one head, padded with zeros.
class Panel {
public:
    Panel(Arena& arena, const Tensor& cache, int capacity)
        : widen_(cache),
          size_(cache.shape[3]),
          // An odd number of cache lines, so that a column does not crowd into a few cache sets.
          stride_(round_up(size_, kRowPadding) | kRowPadding),
          capacity_(capacity),
          values_(arena.take<float>(capacity * stride_)) {}

    void clear_padding() {
        if (size_ % kRowPadding == 0) return;
        for (int slot = 0; slot < capacity_; ++slot) {
            std::fill(values_ + slot * stride_ + size_, values_ + (slot + 1) * stride_, 0.0F);
        }
    }

    // Widens the rows, and points them at the copies.
    void widen(RowPointers& rows, int count) const {
        widen_(rows.data(), count, size_, values_, stride_);
        for (int slot = 0; slot < count; ++slot) {
            rows[slot] = reinterpret_cast<const std::byte*>(values_ + slot * stride_);
        }
        std::fill_n(&rows[count], kSpareSlots, rows[count - 1]);
    }

private:
    Widener widen_;
    int64_t size_;
    int64_t stride_;
    int capacity_;
    float* values_;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
