// The kernel for few rows, as in decode. The lanes run along the head size, so none is wasted on a missing
// row.
//
// Each byte of the cache is used for only a few multiply-adds, so the kernel is bound by memory. It decodes
// values in registers, and keeps memory busy: V arrives while the scores are computed, and the next
// chunk's K while V is summed, each in memory order across all the tile's KV heads.
#pragma once

#include "backends/cpu/kernels/span_reader.h"

namespace tilewise::cpu::TILEWISE_ISA {

// From about three full vectors of rows, the tall tile is faster.
constexpr int kLowTileRows = 5 * kLanes / 2;
constexpr int kLowChunkKeys = 48;  // a multiple of every vector width and of every register tile's width
constexpr int kLowRegisterRows = kAccumulators > 12 ? 8 : 6;

// A fixed shuffle of a full chunk. One head's rows, read in order, lie a constant stride apart, and the
// processor's own prefetcher follows that stride past the end of a page, into memory that nobody needs.
constexpr auto kShuffledSlots = [] {
    std::array<uint8_t, kLowChunkKeys> slots{};
    uint32_t random = 1;
    for (uint32_t slot = 0; slot < slots.size(); ++slot) {
        random = random * 1664525 + 1013904223;
        slots[slot] = slot;
        std::swap(slots[slot], slots[(random >> 16) % (slot + 1)]);
    }
    return slots;
}();

// The keys, or the vectors of V, that a register tile of this many rows takes at once. Scales need registers
// too, and two vectors never straddle a block.
constexpr int low_columns(Format format, int rows) {
    return info(format).quantized() ? 2 : std::min(kAccumulators / rows, 4);
}

// The inner loops take this many vectors of each column between prefetches.
constexpr int kLowUnroll = 4;

// The lines to prefetch each time: as many as are read.
constexpr int64_t lines_per_turn(Format format, int columns) {
    const int64_t block_bytes = packed_bytes(format, kQuantBlock);
    return ceil_div(block_bytes * kLowUnroll * kLanes * columns, kQuantBlock * kCacheLine);
}

template <int64_t Lines, int Unroll, class Step>
TILEWISE_INLINE void for_each_step(int64_t steps, Prefetcher& ahead, Step step) {
    int64_t at = 0;
    for (; at + Unroll <= steps; at += Unroll) {
        ahead.fetch<Lines>();
        TILEWISE_UNROLL
        for (int i = 0; i < Unroll; ++i) step(at + i);
    }
    TILEWISE_PRAGMA(GCC unroll 1)
    for (; at < steps; ++at) step(at);
}

// products[row][slot] gets a vector whose lanes add up to the score.
template <Format F, int Rows>
void low_scores(const float* queries, int64_t query_stride, const RowPointers& keys, int count, int64_t size,
                Floats* products, Prefetcher& prefetcher) {
    constexpr int kKeys = low_columns(F, Rows);
    constexpr int kVectors = kBlockVectors<F>;
    constexpr int64_t kLines = lines_per_turn(F, kKeys) * ceil_div(kVectors, kLowUnroll);
    Prefetcher ahead = prefetcher;
    for (int slot = 0; slot < count; slot += kKeys) {
        Floats sums[Rows][kKeys] = {};
        const auto step = [&](int64_t block) __attribute__((always_inline)) {
            const int64_t first = block * kVectors * kLanes;
            VectorReader<F> readers[kKeys];
            TILEWISE_UNROLL
            for (int k = 0; k < kKeys; ++k) readers[k] = {keys[slot + k], static_cast<uint64_t>(first)};
            TILEWISE_UNROLL
            for (int64_t v = 0; v < kVectors; ++v) {
                Floats key[kKeys];
                TILEWISE_UNROLL
                for (int k = 0; k < kKeys; ++k) key[k] = readers[k][v];
                TILEWISE_UNROLL
                for (int row = 0; row < Rows; ++row) {
                    const Floats query = load(queries + row * query_stride + first + v * kLanes);
                    TILEWISE_UNROLL
                    for (int k = 0; k < kKeys; ++k) sums[row][k] += query * key[k];
                }
            }
        };
        for_each_step<kLines, ceil_div(kLowUnroll, kVectors)>(size / (int64_t{kVectors} * kLanes), ahead,
                                                              step);
        TILEWISE_UNROLL
        for (int row = 0; row < Rows; ++row) {
            TILEWISE_UNROLL
            for (int k = 0; k < kKeys; ++k) products[row * kLowChunkKeys + slot + k] = sums[row][k];
        }
    }
    prefetcher = ahead;
}

// Adds to Vectors vectors of each row's output, from value `first` on.
template <Format F, int Rows, int Vectors>
void low_values(const float* weights, const RowPointers& values, int count, int64_t first, float* out,
                int64_t out_stride, Prefetcher& prefetcher) {
    Prefetcher ahead = prefetcher;
    Floats sums[Rows][Vectors] = {};
    for_each_step<lines_per_turn(F, Vectors), kLowUnroll>(
        count, ahead, [&](int64_t slot) __attribute__((always_inline)) {
            const VectorReader<F> reader(values[slot], first);
            Floats value[Vectors];
            TILEWISE_UNROLL
            for (int64_t v = 0; v < Vectors; ++v) value[v] = reader[v];
            TILEWISE_UNROLL
            for (int row = 0; row < Rows; ++row) {
                const Floats weight = splat(weights[row * kLowChunkKeys + slot]);
                TILEWISE_UNROLL
                for (int v = 0; v < Vectors; ++v) sums[row][v] += weight * value[v];
            }
        });
    TILEWISE_UNROLL
    for (int row = 0; row < Rows; ++row) {
        TILEWISE_UNROLL
        for (int64_t v = 0; v < Vectors; ++v) {
            float* target = out + row * out_stride + first + v * kLanes;
            store(target, load(target) + sums[row][v]);
        }
    }
    prefetcher = ahead;
}

class LowTile {
public:
    LowTile(const SpanJob& job, Arena& arena)
        : job_(job),
          tile_(job.tile()),
          reader_(job, arena, kLowChunkKeys),
          head_rows_(static_cast<int>(tile_.rows_per_kv_head())),
          query_stride_(round_up(score_size(job.op), kRowPadding)),
          queries_(arena.take<float>(tile_.rows() * query_stride_)),
          products_(arena.take<Floats>(int64_t{kLowRegisterRows} * kLowChunkKeys)),
          weights_(arena.take<float>(tile_.rows() * kLowChunkKeys)),
          sums_(arena.take<Floats>(tile_.rows())) {}

    void run() {
        const RowStates& states = job_.states;
        job_.plan.for_each_row(job_.op, tile_, [&](int64_t row, int64_t /*place*/, RowIndex index) {
            reader_.read_query(index, queries_ + row * query_stride_);
            states.max[row] = kNoScore;
            sums_[row] = Floats{};
        });
        std::fill_n(states.out, tile_.rows() * states.stride, 0.0F);

        bool first = true;
        reader_.for_each_chunk([&](const KeyChunk& chunk, const KeyChunk& next) {
            if (std::exchange(first, false)) find(job_.op.k, chunk, keys_);
            find(job_.op.v, chunk, values_);
            prefetch_during(job_.op.k, chunk.count, ceil_div(score_size(job_.op), kLanes));
            for (int64_t head = 0; head < tile_.kv_heads; ++head) weigh_keys(chunk, head);

            find(job_.op.k, next, keys_);
            prefetch_during(job_.op.v, ceil_div(job_.op.value_size(), kLanes), chunk.count);
            for (int64_t head = 0; head < tile_.kv_heads; ++head) add_values(chunk, head);
        });

        for (int64_t row = 0; row < tile_.rows(); ++row) states.sum[row] = sum_lanes(sums_[row]);
        reader_.quarantine.spoil_poisoned_rows();
    }

private:
    // The format that the register tiles read: the cache's own, or f32 from a panel. The two usual quantized
    // formats are decoded in registers where one tile holds all the rows, and so each value is decoded once.
    std::optional<Format> format_in_place(const Tensor& cache) const {
        const bool usual = cache.format == Format::q8_0 || cache.format == Format::q4_0;
        const bool direct = is_float(cache.format) || (usual && head_rows_ <= kLowRegisterRows);
        const bool joined_to_values = job_.op.qv && &cache == &job_.op.k;
        if (direct && !joined_to_values && cache.has_packed_rows() && cache.shape[3] % kLanes == 0)
            return cache.format;
        return std::nullopt;
    }

    // Elsewhere the processor's prefetcher helps. The order sways the bits, so it must not follow the layout
    // in batch-invariant mode.
    bool gains_from_shuffling() const {
        const Attention& op = job_.op;
        const bool small_pages = op.key_sequences.page_table && op.k.shape[1] <= kLowChunkKeys;
        return small_pages && tile_.kv_heads > 1 && op.k.format != Format::f32 && !op.batch_invariant;
    }

    // Also makes the rows the route to prefetch.
    void find(const Tensor& cache, const KeyChunk& chunk, RowPointers& rows) {
        find_rows(job_, cache, chunk, rows);
        route_.trace(cache, tile_, rows, chunk.count);
        route_.start_page_walks();
        const bool keys_differ = !chunk.uniform() || chunk.biased || job_.op.alibi_slopes;
        if (chunk.count < kLowChunkKeys || keys_differ || !gains_from_shuffling()) return;
        const RowPointers in_order = rows;
        for (int slot = 0; slot < kLowChunkKeys; ++slot) rows[slot] = in_order[kShuffledSlots[slot]];
    }

    // Spreads the route over a product with `used` of this many columns and steps.
    void prefetch_during(const Tensor& used, int64_t columns, int64_t steps) {
        const Format format = format_in_place(used).value_or(Format::f32);
        int64_t lines = 0;
        for_each_piece<kLowRegisterRows>(head_rows_, [&](int /*row*/, int height) {
            const int width = low_columns(format, height);
            lines += columns * lines_per_turn(format, width) / width;
        });
        ahead_ = {route_, lines * (steps / kLowUnroll) * tile_.kv_heads};
    }

    static RowPointers rows_of_head(const Tensor& cache, const RowPointers& first_head, int count,
                                    int64_t head) {
        RowPointers rows;
        const int64_t offset = head * cache.stride[2];
        for (int slot = 0; slot < count + kSpareSlots; ++slot) rows[slot] = first_head[slot] + offset;
        return rows;
    }

    // Calls body(format as a constant, rows) with one head's rows of a cache, in a format that loads
    // directly.
    template <class Body>
    void with_head(const Tensor& cache, const Panel& panel, const RowPointers& first_head, int count,
                   int64_t head, Body body) {
        RowPointers rows = rows_of_head(cache, first_head, count, head);
        const std::optional<Format> in_place = format_in_place(cache);
        if (!in_place) panel.widen(rows, count);
        with_format<Format::f16, Format::bf16, Format::f32, Format::q8_0, Format::q4_0>(
            in_place.value_or(Format::f32), [&](auto format) { body(format, rows); });
    }

    void weigh_keys(const KeyChunk& chunk, int64_t head) {
        const int64_t size = round_up(score_size(job_.op), kLanes);
        if (job_.op.qv) {
            reader_.key_panel.widen_beside(job_.op.v, rows_of_head(job_.op.v, values_, chunk.count, head),
                                           chunk.count);
        }
        with_head(job_.op.k, reader_.key_panel, keys_, chunk.count, head,
                  [&](auto format, RowPointers& keys) {
                      for_each_piece<kLowRegisterRows>(head_rows_, [&](int start, auto rows) {
                          const int64_t row = head * head_rows_ + start;
                          low_scores<format.value, rows.value>(queries_ + row * query_stride_, query_stride_,
                                                               keys, chunk.count, size, products_, ahead_);
                          soften(chunk, row, rows.value);
                      });
                  });
    }

    // Turns the products of some rows into weights.
    [[gnu::noinline]] void soften(const KeyChunk& chunk, int64_t first_row, int rows) {
        const ScoreRules& rules = reader_.rules;
        const int count = chunk.count;
        const bool capped = rules.capped();
        const bool biased = rules.adds_to_scores() || !chunk.uniform() || count % kLanes != 0;
        for (int64_t row = first_row; row < first_row + rows; ++row) {
            const Floats* products = products_ + (row - first_row) * kLowChunkKeys;
            float* weights = weights_ + row * kLowChunkKeys;
            Floats top = splat(job_.states.max[row]);
            for (int slot = 0; slot < count; slot += kLanes) {
                Floats score = infinity_to_nan(sum_each(products + slot));
                if (capped) score = rules.cap(score);
                if (biased) score = ScoreRules::add_bias(score, rules.bias(row, slot));
                store(weights + slot, score);
                top = max(score, top);
            }
            if (lane_bits(top > job_.states.max[row]) != 0) raise_max(row, max_lane(top));
        }
        for (int64_t row = first_row; row < first_row + rows; ++row) {
            float* weights = weights_ + row * kLowChunkKeys;
            const Floats top = splat(job_.states.max[row]);
            Floats sum{};
            for (int slot = 0; slot < count; slot += kLanes) {
                const Floats weight = exp_of_negative(load(weights + slot) - top);
                store(weights + slot, weight);
                sum += weight;
            }
            sums_[row] += sum;
        }
    }

    void raise_max(int64_t row, float top) {
        const RowStates& states = job_.states;
        const Floats decay = exp_of_negative(splat(states.max[row] - top));
        states.max[row] = top;
        sums_[row] *= decay;
        float* out = states.out + row * states.stride;
        for (int64_t i = 0; i < states.stride; i += kLanes) store(out + i, load(out + i) * decay);
    }

    void add_values(const KeyChunk& chunk, int64_t head) {
        const RowStates& states = job_.states;
        const int64_t size = round_up(job_.op.value_size(), kLanes);
        with_head(job_.op.v, reader_.value_panel, values_, chunk.count, head,
                  [&](auto format, RowPointers& values) {
                      reader_.quarantine.screen<format.value>(chunk, head, size, values);
                      for_each_piece<kLowRegisterRows>(head_rows_, [&](int start, auto rows) {
                          const int64_t row = head * head_rows_ + start;
                          for_each_piece<low_columns(format.value, rows.value)>(
                              static_cast<int>(size / kLanes), [&](int first, auto vectors) {
                                  low_values<format.value, rows.value, vectors.value>(
                                      weights_ + row * kLowChunkKeys, values, chunk.count,
                                      int64_t{first} * kLanes, states.out + row * states.stride,
                                      states.stride, ahead_);
                              });
                      });
                  });
    }

    const SpanJob& job_;
    const Tile& tile_;
    SpanReader reader_;
    int head_rows_;
    int64_t query_stride_;
    float* queries_;
    Floats* products_;
    float* weights_;
    Floats* sums_;  // each row's sum of weights, still spread over the lanes
    RowPointers keys_;
    RowPointers values_;
    Route route_;
    Prefetcher ahead_;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
