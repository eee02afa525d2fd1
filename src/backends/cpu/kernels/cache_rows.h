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

// Asks for rows in memory order, a few lines at each tick, so that they arrive while others are computed on.
class Prefetcher {
public:
    void aim(const RowPointers& rows, int count, int64_t bytes_per_row, int64_t ticks) {
        next_row_ = rows.data();
        end_row_ = next_row_ + (bytes_per_row > 0 ? count : 0);
        bytes_per_row_ = bytes_per_row;
        line_ = end_line_ = 0;
        lines_per_tick_ =
            ceil_div(count * (ceil_div(bytes_per_row, kCacheLine) + 1), std::max<int64_t>(ticks, 1));
    }

    TILEWISE_INLINE void tick() {
        uintptr_t line = line_;
        for (int64_t left = lines_per_tick_; left > 0; --left, line += kCacheLine) {
            if (line >= end_line_) {
                if (next_row_ == end_row_) break;
                const auto start = reinterpret_cast<uintptr_t>(*next_row_++);
                end_line_ = start + bytes_per_row_;
                line = start - start % kCacheLine;
            }
            __builtin_prefetch(reinterpret_cast<const void*>(line), 0,
                               2);  // NOLINT(performance-no-int-to-ptr)
        }
        line_ = line;
    }

private:
    const std::byte* const* next_row_ = nullptr;
    const std::byte* const* end_row_ = nullptr;
    int64_t bytes_per_row_ = 0;
    int64_t lines_per_tick_ = 0;
    uintptr_t line_ = 0;
    uintptr_t end_line_ = 0;
};

// What a tile reads of each key, if that is one stretch of memory: the planner gives a tile several KV heads
// only where they lie side by side.
inline int64_t prefetch_bytes(const Tensor& cache, const Tile& tile) {
    return cache.has_packed_rows() ? tile.kv_heads * cache.row_bytes() : 0;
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

    // Widens the rows, and points them at the copies. Ticks once for each.
    void widen(RowPointers& rows, int count, Prefetcher& ahead) const {
        for (int slot = 0; slot < count; ++slot) {
            ahead.tick();
            widen_(rows[slot], size_, values_ + slot * stride_);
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
