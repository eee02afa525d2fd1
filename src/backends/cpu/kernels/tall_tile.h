// The kernel for many rows, as in prefill. The rows lie in the lanes, so K needs no transposition and the
// softmax no sums across lanes.
//
// A chunk of K and V is widened once, and then serves every strip of the tile. A strip's queries, scores and
// outputs stay in the first-level cache while the chunk streams past from the second, so the kernel is bound
// by arithmetic. Each strip takes only the keys that its own tokens see.
#pragma once

#include "backends/cpu/kernels/span_reader.h"

namespace tilewise::cpu::TILEWISE_ISA {

constexpr int kStripVectors = 3;
constexpr int kStripRows = kStripVectors * kLanes;

// The keys, or the values of a V row, that a strip of this many vectors takes at once.
template <int Vectors>
constexpr int kTallColumns = 8 * Vectors <= kAccumulators ? 8 : 4;

// Lines to prefetch for each register tile: enough to bring in the next chunk within a few strips.
constexpr int kTallFetches = kLanes;

TILEWISE_INLINE void fetch_for_tile(Prefetcher& ahead) {
    for (int line = 0; line < kTallFetches; ++line) ahead.fetch<1>();
}

// The register tile of both products: sums[c] = the sum over i of scalar(i, c) * lanes[i].
template <int Vectors, int Columns, class Scalar>
TILEWISE_INLINE void outer_products(int64_t depth, Scalar scalar, const Floats* lanes,
                                    Floats (&sums)[Columns][Vectors]) {
    TILEWISE_PRAGMA(GCC unroll 2)
    for (int64_t i = 0; i < depth; ++i, lanes += Vectors) {
        TILEWISE_UNROLL
        for (int column = 0; column < Columns; ++column) {
            const Floats factor = splat(scalar(i, column));
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v) sums[column][v] += factor * lanes[v];
        }
    }
}

// The keys of a chunk that one strip sees, in order.
struct StripKeys {
    uint64_t slots;
    int count;
    const RowPointers* keys;
    const RowPointers* values;
};

TILEWISE_INLINE float float_at(const std::byte* row, int64_t index) {
    return reinterpret_cast<const float*>(row)[index];
}

// Arrays of a strip are [index][vector], where the index runs over the head size or the keys.
template <int Vectors>
[[gnu::noinline]] void tall_scores(const Floats* queries, int64_t size, StripKeys seen, Floats* scores,
                                   Prefetcher& ahead) {
    constexpr int kKeys = kTallColumns<Vectors>;
    for (int first = 0; first < seen.count; first += kKeys) {
        fetch_for_tile(ahead);
        const std::byte* const* keys = &(*seen.keys)[first];
        Floats sums[kKeys][Vectors] = {};
        outer_products(
            size, [&](int64_t i, int key) { return float_at(keys[key], i); }, queries, sums);
        TILEWISE_UNROLL
        for (int key = 0; key < kKeys; ++key) {
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v)
                scores[(first + key) * Vectors + v] = infinity_to_nan(sums[key][v]);
        }
    }
}

template <int Vectors>
[[gnu::noinline]] void tall_values(const Floats* weights, StripKeys seen, const Floats* decay, int64_t size,
                                   Floats* out, Prefetcher& ahead) {
    constexpr int kValues = kTallColumns<Vectors>;
    const std::byte* const* values = seen.values->data();
    for (int64_t first = 0; first < size; first += kValues) {
        fetch_for_tile(ahead);
        Floats sums[kValues][Vectors] = {};
        outer_products(
            seen.count, [&](int64_t key, int i) { return float_at(values[key], first + i); }, weights, sums);
        TILEWISE_UNROLL
        for (int i = 0; i < kValues; ++i) {
            TILEWISE_UNROLL
            for (int v = 0; v < Vectors; ++v) {
                Floats& total = out[(first + i) * Vectors + v];
                total = total * decay[v] + sums[i][v];
            }
        }
    }
}

// Turns scores into weights, and gives the factor by which earlier outputs shrink.
template <int Vectors>
[[gnu::noinline]] void tall_softmax(Floats* scores, int count, Floats* maxima, Floats* sums, Floats* decay) {
    Floats top[Vectors];
    Floats sum[Vectors] = {};
    TILEWISE_UNROLL
    for (int v = 0; v < Vectors; ++v) top[v] = maxima[v];
    for (int key = 0; key < count; ++key) {
        TILEWISE_UNROLL
        for (int v = 0; v < Vectors; ++v) top[v] = max(scores[key * Vectors + v], top[v]);
    }
    for (int key = 0; key < count; ++key) {
        TILEWISE_UNROLL
        for (int v = 0; v < Vectors; ++v) {
            const Floats weight = exp_of_negative(scores[key * Vectors + v] - top[v]);
            scores[key * Vectors + v] = weight;
            sum[v] += weight;
        }
    }
    TILEWISE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
        decay[v] = exp_of_negative(maxima[v] - top[v]);
        sums[v] = sums[v] * decay[v] + sum[v];
        maxima[v] = top[v];
    }
}

class TallTile {
public:
    TallTile(const SpanJob& job, Arena& arena)
        : job_(job),
          reader_(job, arena, kMaxChunkKeys),
          rows_(job.tile().rows()),
          vectors_(static_cast<int>(ceil_div(rows_, kLanes))),
          key_stride_(round_up(score_size(job.op), kRowPadding)),
          value_stride_(round_up(job.op.value_size(), kRowPadding)),
          indices_(arena.take<RowIndex>(rows_)),
          query_rows_(arena.take<float>(kLanes * key_stride_)),
          queries_(arena.take<Floats>(vectors_ * key_stride_)),
          out_(arena.take<Floats>(vectors_ * value_stride_)),
          maxima_(arena.take<Floats>(vectors_)),
          sums_(arena.take<Floats>(vectors_)),
          scores_(arena.take<Floats>(int64_t{kMaxChunkKeys + kSpareSlots} * kStripVectors)) {}

    void run() {
        job_.plan.for_each_row(job_.op, job_.tile(), [&](int64_t row, int64_t /*place*/, RowIndex index) {
            indices_[row] = index;
        });
        for_each_piece<kStripVectors>(vectors_, [&](int first, int vectors) { start_strip(first, vectors); });
        reader_.for_each_chunk([&](const KeyChunk& chunk, const KeyChunk& next) {
            widen(chunk);
            keys_ahead_ = prefetch(job_.op.k, next, chunk.count, key_route_);
            values_ahead_ = prefetch(job_.op.v, next, job_.op.value_size(), value_route_);
            for_each_piece<kStripVectors>(
                vectors_, [&](int first, auto vectors) { attend<vectors.value>(chunk, first); });
        });
        for_each_piece<kStripVectors>(vectors_, [&](int first, int vectors) { end_strip(first, vectors); });
        reader_.quarantine.spoil_poisoned_rows();
    }

private:
    // Lanes past the last row repeat it.
    int64_t row_at(int64_t vector, int lane) const { return std::min(vector * kLanes + lane, rows_ - 1); }

    void start_strip(int first, int vectors) {
        for (int v = 0; v < vectors; ++v) {
            for (int lane = 0; lane < kLanes; ++lane) {
                reader_.read_query(indices_[row_at(first + v, lane)], query_rows_ + lane * key_stride_);
            }
            Floats* queries = queries_ + first * key_stride_ + v;
            for (int64_t i = 0; i < key_stride_; i += kLanes) {
                Floats square[kLanes];
                TILEWISE_UNROLL
                for (int lane = 0; lane < kLanes; ++lane)
                    square[lane] = load(query_rows_ + lane * key_stride_ + i);
                transpose(square);
                TILEWISE_UNROLL
                for (int lane = 0; lane < kLanes; ++lane) queries[(i + lane) * vectors] = square[lane];
            }
            maxima_[first + v] = splat(kNoScore);
            sums_[first + v] = Floats{};
        }
        std::memset(out_ + first * value_stride_, 0, vectors * value_stride_ * sizeof(Floats));
    }

    void end_strip(int first, int vectors) {
        const RowStates& states = job_.states;
        for (int v = 0; v < vectors; ++v) {
            const Floats* out = out_ + first * value_stride_ + v;
            for (int64_t i = 0; i < value_stride_; i += kLanes) {
                Floats square[kLanes];
                TILEWISE_UNROLL
                for (int lane = 0; lane < kLanes; ++lane) square[lane] = out[(i + lane) * vectors];
                transpose(square);
                TILEWISE_UNROLL
                for (int lane = 0; lane < kLanes; ++lane) {
                    store(states.out + row_at(first + v, lane) * states.stride + i, square[lane]);
                }
            }
            for (int lane = 0; lane < kLanes; ++lane) {
                states.max[row_at(first + v, lane)] = maxima_[first + v][lane];
                states.sum[row_at(first + v, lane)] = sums_[first + v][lane];
            }
        }
    }

    void widen(const KeyChunk& chunk) {
        find_rows(job_, job_.op.k, chunk, keys_);
        find_rows(job_, job_.op.v, chunk, values_);
        reader_.key_panel.widen(keys_, chunk.count);
        if (job_.op.qv) reader_.key_panel.widen_beside(job_.op.v, values_, chunk.count);
        reader_.value_panel.widen(values_, chunk.count);
        reader_.quarantine.screen<Format::f32>(chunk, 0, value_stride_, values_);
    }

    // Starts on a cache's rows, to be done with them after a product of this many columns for each strip.
    Prefetcher prefetch(const Tensor& cache, const KeyChunk& chunk, int64_t columns, Route& route) const {
        RowPointers rows;
        find_rows(job_, cache, chunk, rows);
        route.trace(cache, job_.tile(), rows, chunk.count);
        return {route,
                ceil_div(vectors_, kStripVectors) * columns / kTallColumns<kStripVectors> * kTallFetches};
    }

    StripKeys keys_in(const KeyChunk& chunk, uint64_t slots) {
        if (slots == low_bits(chunk.count)) return {slots, chunk.count, &keys_, &values_};
        int count = 0;
        for (uint64_t rest = slots; rest != 0; rest &= rest - 1, ++count) {
            strip_keys_[count] = keys_[std::countr_zero(rest)];
            strip_values_[count] = values_[std::countr_zero(rest)];
        }
        std::fill_n(&strip_keys_[count], kSpareSlots, keys_[0]);
        return {slots, count, &strip_keys_, &strip_values_};
    }

    // `slots` are those whose scores are in scores_.
    [[gnu::noinline]] void add_biases(int first, int vectors, uint64_t slots) {
        constexpr uint64_t kLaneBits = low_bits(kLanes);
        for (int v = 0; v < vectors; ++v) {
            Floats* score = scores_ + v;
            for (int slot = 0; slot < kMaxChunkKeys; slot += kLanes) {
                const uint64_t wanted = (slots >> slot) & kLaneBits;
                if (wanted == 0) continue;
                Floats square[kLanes];
                TILEWISE_UNROLL
                for (int lane = 0; lane < kLanes; ++lane)
                    square[lane] = reader_.rules.bias(row_at(first + v, lane), slot);
                transpose(square);
                for (uint64_t rest = wanted; rest != 0; rest &= rest - 1, score += vectors) {
                    *score = ScoreRules::add_bias(*score, square[std::countr_zero(rest)]);
                }
            }
        }
    }

    template <int Vectors>
    void attend(const KeyChunk& chunk, int first) {
        const ScoreRules& rules = reader_.rules;
        uint64_t seen_by_any = chunk.seen_by_all;
        uint64_t seen_by_all = low_bits(chunk.count);
        if (!chunk.uniform()) {
            const int64_t last_place = rules.place_of(row_at(first + Vectors - 1, kLanes - 1));
            for (int64_t place = rules.place_of(row_at(first, 0)); place <= last_place; ++place) {
                seen_by_any |= chunk.seen_by(place);
                seen_by_all &= chunk.seen_by(place);
            }
            if (seen_by_any == 0) return;
        }
        const StripKeys seen = keys_in(chunk, seen_by_any);

        tall_scores<Vectors>(queries_ + first * key_stride_, score_size(job_.op), seen, scores_, keys_ahead_);
        for (int i = 0; rules.capped() && i < seen.count * Vectors; ++i) scores_[i] = rules.cap(scores_[i]);
        if (rules.adds_to_scores() || seen_by_all != seen_by_any) add_biases(first, Vectors, seen.slots);
        Floats decay[Vectors];
        tall_softmax<Vectors>(scores_, seen.count, maxima_ + first, sums_ + first, decay);
        tall_values<Vectors>(scores_, seen, decay, job_.op.value_size(), out_ + first * value_stride_,
                             values_ahead_);
    }

    const SpanJob& job_;
    SpanReader reader_;
    int64_t rows_;
    int vectors_;
    int64_t key_stride_;
    int64_t value_stride_;
    RowIndex* indices_;
    float* query_rows_;
    Floats* queries_;
    Floats* out_;
    Floats* maxima_;
    Floats* sums_;
    Floats* scores_;
    RowPointers keys_, values_;
    RowPointers strip_keys_, strip_values_;
    Route key_route_, value_route_;
    Prefetcher keys_ahead_, values_ahead_;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
