// The kernel for few rows, as in decode. The lanes run along the head size, so none is wasted on a missing
// row.
//
// Each byte of the cache is used for only a few multiply-adds, so the kernel is bound by memory. It converts
// 16-bit values in registers, and keeps memory busy: V arrives while the scores are computed, and the next
// chunk's K while V is summed, each in memory order across all the tile's KV heads.
#pragma once

#include "backends/cpu/kernels/span_reader.h"

namespace tilewise::cpu::TILEWISE_ISA {

constexpr int kLowTileRows = 4 * kLanes;
constexpr int kLowChunkKeys = 48;  // a multiple of every vector width and of every kLowColumns
constexpr int kLowRegisterRows = kAccumulators > 12 ? 8 : 6;

// The keys, or the vectors of V, that a register tile of this many rows takes at once.
template <int Rows>
constexpr int kLowColumns = std::min(kAccumulators / Rows, 4);

// products[row][slot] gets a vector whose lanes add up to the score.
template <Format F, int Rows>
void low_scores(const float* queries, int64_t query_stride, const RowPointers& keys, int count, int64_t size,
                Floats* products, Prefetcher& ahead) {
    constexpr int kKeys = kLowColumns<Rows>;
    for (int slot = 0; slot < count; slot += kKeys) {
        ahead.tick();
        Floats sums[Rows][kKeys] = {};
        for (int64_t i = 0; i < size; i += kLanes) {
            Floats key[kKeys];
            TILEWISE_UNROLL
            for (int k = 0; k < kKeys; ++k) key[k] = load_values<F>(keys[slot + k], i);
            TILEWISE_UNROLL
            for (int row = 0; row < Rows; ++row) {
                const Floats query = load(queries + row * query_stride + i);
                TILEWISE_UNROLL
                for (int k = 0; k < kKeys; ++k) sums[row][k] += query * key[k];
            }
        }
        TILEWISE_UNROLL
        for (int row = 0; row < Rows; ++row) {
            TILEWISE_UNROLL
            for (int k = 0; k < kKeys; ++k) products[row * kLowChunkKeys + slot + k] = sums[row][k];
        }
    }
}

// Adds to Vectors vectors of each row's output, from value `first` on.
template <Format F, int Rows, int Vectors>
void low_values(const float* weights, const RowPointers& values, int count, int64_t first, float* out,
                int64_t out_stride) {
    Floats sums[Rows][Vectors] = {};
    for (int slot = 0; slot < count; ++slot) {
        Floats value[Vectors];
        TILEWISE_UNROLL
        for (int64_t v = 0; v < Vectors; ++v) value[v] = load_values<F>(values[slot], first + v * kLanes);
        TILEWISE_UNROLL
        for (int row = 0; row < Rows; ++row) {
            const Floats weight = splat(weights[row * kLowChunkKeys + slot]);
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v) sums[row][v] += weight * value[v];
        }
    }
    TILEWISE_UNROLL
    for (int row = 0; row < Rows; ++row) {
        TILEWISE_UNROLL
        for (int64_t v = 0; v < Vectors; ++v) {
            float* target = out + row * out_stride + first + v * kLanes;
            store(target, load(target) + sums[row][v]);
        }
    }
}

class LowTile {
public:
    LowTile(const SpanJob& job, Arena& arena)
        : job_(job),
          tile_(job.tile()),
          reader_(job, arena, kLowChunkKeys),
          head_rows_(static_cast<int>(tile_.rows_per_kv_head())),
          query_stride_(round_up(job.op.key_size(), kRowPadding)),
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
            if (std::exchange(first, false)) find_rows(job_, job_.op.k, chunk, keys_);
            find_rows(job_, job_.op.v, chunk, values_);
            ahead_.aim(values_, chunk.count, prefetch_bytes(job_.op.v, tile_), score_ticks(chunk.count));
            for (int64_t head = 0; head < tile_.kv_heads; ++head) weigh_keys(chunk, head);

            find_rows(job_, job_.op.k, next, keys_);
            ahead_.aim(keys_, next.count, prefetch_bytes(job_.op.k, tile_), value_ticks(chunk.count));
            for (int64_t head = 0; head < tile_.kv_heads; ++head) add_values(chunk, head);
        });

        for (int64_t row = 0; row < tile_.rows(); ++row) states.sum[row] = sum_lanes(sums_[row]);
        reader_.quarantine.spoil_poisoned_rows();
    }

private:
    static bool read_in_place(const Tensor& cache) {
        return is_float(cache.format) && cache.has_packed_rows() && cache.shape[3] % kLanes == 0;
    }

    int64_t score_ticks(int count) const {
        int64_t ticks = read_in_place(job_.op.k) ? 0 : count;
        for_each_piece<kLowRegisterRows>(
            head_rows_, [&](int /*row*/, auto rows) { ticks += ceil_div(count, kLowColumns<rows.value>); });
        return ticks * tile_.kv_heads;
    }

    int64_t value_ticks(int count) const {
        int64_t ticks = read_in_place(job_.op.v) ? 0 : count;
        const int64_t vectors = ceil_div(job_.op.value_size(), kLanes);
        for_each_piece<kLowRegisterRows>(
            head_rows_, [&](int /*row*/, auto rows) { ticks += ceil_div(vectors, kLowColumns<rows.value>); });
        return ticks * tile_.kv_heads;
    }

    // Calls body(format as a constant, rows) with one head's rows of a cache, in a format that loads
    // directly.
    template <class Body>
    void with_head(const Tensor& cache, const Panel& panel, const RowPointers& first_head, int count,
                   int64_t head, Body body) {
        RowPointers rows;
        const int64_t offset = head * cache.stride[2];
        for (int slot = 0; slot < count + kSpareSlots; ++slot) rows[slot] = first_head[slot] + offset;
        const bool in_place = read_in_place(cache);
        if (!in_place) panel.widen(rows, count, ahead_);
        with_format<Format::f16, Format::bf16, Format::f32>(in_place ? cache.format : Format::f32,
                                                            [&](auto format) { body(format, rows); });
    }

    void weigh_keys(const KeyChunk& chunk, int64_t head) {
        const int64_t size = round_up(job_.op.key_size(), kLanes);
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
                Floats score = sum_each(products + slot);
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
                          for_each_piece<kLowColumns<rows.value>>(
                              static_cast<int>(size / kLanes), [&](int first, auto vectors) {
                                  ahead_.tick();
                                  low_values<format.value, rows.value, vectors.value>(
                                      weights_ + row * kLowChunkKeys, values, chunk.count,
                                      int64_t{first} * kLanes, states.out + row * states.stride,
                                      states.stride);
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
    Prefetcher ahead_;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
