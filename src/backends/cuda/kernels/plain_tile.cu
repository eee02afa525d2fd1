// Attention in f32 without matrix instructions, for whatever the other kernels leave. A warp has two rows. A
// lane scores two keys of each block, and then sums eight columns of V.
#include "backends/cuda/kernels/attention/attend.h"
#include "backends/cuda/kernels/quantized.h"

namespace tilewise::cuda {

class PlainTile {
public:
    static constexpr int kWidth = jobs::kPlainWidth;
    static constexpr bool kIsDecode = false;
    static constexpr bool kIsNarrow = false;

    static TILEWISE_DEVICE States walk(const jobs::Attention& job, const Tile& tile) {
        const States states{ptx::shared_memory(), kStateBytes, 1, 0};
        const int first_row = 2 * warp_index();
        if (first_row >= tile.rows) return states;
        const Query queries[2] = {open_row(job, tile, first_row), open_row(job, tile, first_row + 1)};
        if (const int row = first_row + lane_index(); lane_index() < 2 && row < tile.rows) {
            row_terms(job)[row] = tile.terms_of(job, row);
            row_terms(job)[row].factor = 1;  // since the scores come out whole
        }
        ptx::sync_warp();
        Softmax<Layout> softmax(tile, first_row, first_row + 1);

        // A float would lose digits over thousands of blocks.
        double sums[2][8]{};
        int turn = 0;
        Walker<kBlockKeys> walker(tile, 0, 1);
        for (Step step = walker.next(job, tile); step.exists(); step = walker.next(job, tile)) {
            float scores[4]{};
            const std::byte* value_rows[2]{};
            TILEWISE_NO_UNROLL
            for (int key = lane_index(); key < kBlockKeys; key += kLanes) {
                const RawSlot slot = locate_key(job, tile, step, key);
                shift_in(value_rows, cache_row(job, job.v, tile, slot));
                score_key(job, queries, cache_row(job, job.k, tile, slot), value_rows[1], scores);
            }
            float rescale[2];
            softmax.weigh<Format::f32>(job, tile, step, scores, rescale);
            TILEWISE_UNROLL
            for (int i = 0; i < 2; ++i)
                weighted_keys(turn)[lane_index() + Layout::key(i)] = {value_rows[i],
                                                                      {scores[2 * i], scores[2 * i + 1]}};
            ptx::sync_warp();
            softmax.spoil(sum_values(job, tile, step, weighted_keys(turn), rescale, sums));
            turn = 1 - turn;
        }

        TILEWISE_UNROLL
        for (int h = 0; h < 2; ++h) {
            std::byte* state = ptx::shared_memory() + (first_row + h) * kStateBytes;
            const Quad header = softmax.header(h);
            if (lane_index() == 0) at<Quad>(state) = header;
            TILEWISE_UNROLL
            for (int i = 0; i < 8; ++i)
                at<float>(state + jobs::state_bytes(8 * lane_index() + i)) = static_cast<float>(sums[h][i]);
        }
        return states;
    }

private:
    using Layout = TwoKeys<kLanes>;
    static constexpr int kStateBytes = jobs::state_bytes(kWidth);

    // Of q with K, and of qv with V.
    struct Term {
        const std::byte* row;
        double factor;
    };
    struct Query {
        Term of_keys, of_values;
        int exponent;
    };
    struct WeightedKey {
        const std::byte* values;
        float weights[2];
    };

    // Two tables take turns, so that one barrier is enough for each block of keys.
    static TILEWISE_DEVICE WeightedKey* weighted_keys(int turn) {
        return &at<WeightedKey>(ptx::shared_memory() + jobs::kPlainRows * kStateBytes +
                                warp_index() * jobs::kPlainWarpBytes) +
               turn * kBlockKeys;
    }

    static TILEWISE_DEVICE Query open_row(const jobs::Attention& job, const Tile& tile, int row) {
        const jobs::RowTerms terms = tile.terms_of(job, lesser(row, tile.rows - 1));
        const std::byte* q = tile.query_row(job.q, terms.token, terms.head);
        const std::byte* qv =
            job.qv.data != nullptr ? tile.query_row(job.qv, terms.token, terms.head) : nullptr;
        float largest = 0;
        for (int i = lane_index(); i < job.q.size; i += kLanes)
            largest = fmaxf(largest, fabsf(value_at(job.q, q, i)));
        for (int i = lane_index(); i < job.qv.size; i += kLanes)
            largest = fmaxf(largest, fabsf(value_at(job.qv, qv, i)));
        const int exponent = kWideExponent - exponent_of(max_lanes(largest));
        const double unit = double{power_of_two(-exponent / 2)} * power_of_two(exponent / 2 - exponent);
        return {{q, unit * terms.factor}, {qv, unit * job.scale * terms.value_descale}, exponent};
    }

    // Shifts the key's two scores into `scores`.
    static TILEWISE_DEVICE void score_key(const jobs::Attention& job, const Query (&queries)[2],
                                          const std::byte* key, const std::byte* value, float (&scores)[4]) {
        double totals[2]{};
        const int sides = job.qv.data != nullptr ? 2 : 1;
        TILEWISE_NO_UNROLL
        for (int side = 0; side < sides && key != nullptr; ++side) {
            const jobs::View& cache = side == 0 ? job.k : job.v;
            const Term terms[2] = {side == 0 ? queries[0].of_keys : queries[0].of_values,
                                   side == 0 ? queries[1].of_keys : queries[1].of_values};
            float dots[2]{};
            TILEWISE_NO_UNROLL
            for (int first = 0; first < cache.size; first += 8) {
                const Eight cells = load_eight_of_cache(cache, side == 0 ? key : value, first);
                TILEWISE_UNROLL
                for (int h = 0; h < 2; ++h) {
                    const Eight query =
                        scaled(load_eight_values(side == 0 ? job.q : job.qv, terms[h].row, first),
                               queries[h].exponent);
                    float dot = 0;
                    TILEWISE_UNROLL
                    for (int i = 0; i < 8; ++i) dot = fmaf(query.values[i], cells.values[i], dot);
                    dots[h] += dot;
                }
            }
            TILEWISE_UNROLL
            for (int h = 0; h < 2; ++h) totals[h] += terms[h].factor * dots[h];
        }
        TILEWISE_UNROLL
        for (const double total : totals) shift_in(scores, static_cast<float>(total));
    }

    // Returns the keys whose values were left out for not being finite, as CacheRows::quarantine does.
    static TILEWISE_DEVICE uint64_t sum_values(const jobs::Attention& job, const Tile& tile, const Step& step,
                                               const WeightedKey* keys, const float (&rescale)[2],
                                               double (&sums)[2][8]) {
        const int column = tile.slice * kWidth + 8 * lane_index();
        float added[2][8]{};
        uint64_t spoiled = 0;
        TILEWISE_NO_UNROLL
        for (int key = 0; key < kBlockKeys && column < job.v.size; ++key) {
            const WeightedKey weighted = keys[key];
            if (weighted.values == nullptr) continue;
            const Eight values = load_eight_of_cache(job.v, weighted.values, column);
            float nan_unless_finite = 0;
            TILEWISE_UNROLL
            for (const float value : values.values) nan_unless_finite += 0 * value;
            if (step.differs_by_row() && nan_unless_finite != 0) {
                spoiled |= uint64_t{1} << key;
                continue;
            }
            TILEWISE_UNROLL
            for (int i = 0; i < 16; ++i)
                added[i / 8][i % 8] =
                    fmaf(weighted.weights[i / 8], values.values[i % 8], added[i / 8][i % 8]);
        }
        TILEWISE_UNROLL
        for (int i = 0; i < 16; ++i)
            sums[i / 8][i % 8] = sums[i / 8][i % 8] * rescale[i / 8] + added[i / 8][i % 8];
        return step.differs_by_row() ? reduce_lanes(spoiled, [](uint64_t a, uint64_t b) { return a | b; })
                                     : 0;
    }
};

TILEWISE_KERNEL(plain_tile, jobs::Attention, jobs::kPlainRows / 2 * kLanes, attend<PlainTile>)

}  // namespace tilewise::cuda
