// Attention in f32 without tensor cores, for whatever the other kernels leave. A warp has two rows. A
// lane scores two keys of each step, and then sums eight columns of V.
#include "backends/cuda/kernels/attention/attend.h"
#include "backends/cuda/kernels/attention/score_mask.h"
#include "backends/cuda/kernels/quantized.h"

namespace tilewise::cuda {

class PlainKernel {
public:
    static constexpr int kWidth = jobs::kPlainWidth;
    static constexpr bool kIsDecode = false;
    static constexpr bool kHasF16Weights = false;

    static TILEWISE_DEVICE States kv_loop(const jobs::Attention& job, const Tile& tile) {
        const States states{ptx::shared_memory(), kStateBytes, 1, 0};
        const int first_row = 2 * warp_index();
        if (first_row >= tile.rows) return states;
        const Query queries[2] = {open_row(job, tile, first_row), open_row(job, tile, first_row + 1)};
        if (const int row = first_row + lane_index(); lane_index() < 2 && row < tile.rows) {
            row_terms(job)[row] = tile.terms_of(job, row);
            row_terms(job)[row].factor = 1;  // since the scores come out whole
        }
        ptx::sync_warp();
        ScoreMask<Scores> mask(job, tile, first_row);
        OnlineSoftmax softmax;
        RegisterTile<PlainLayout<8>, kWidth, double> o;  // a float would lose digits over thousands of steps

        int turn = 0;
        KvSteps<kBlockKeys> kv_steps(tile, 0, 1);
        for (Step step = kv_steps.next(job, tile); step.exists(); step = kv_steps.next(job, tile)) {
            Scores s;
            const std::byte* value_rows[2]{};
            TILEWISE_NO_UNROLL
            for (int key = lane_index(); key < kBlockKeys; key += kLanes) {
                const RawSlot slot = locate_key(job, tile, step, key);
                shift_in(value_rows, cache_row(job, job.v, tile, slot));
                score_key(job, queries, cache_row(job, job.k, tile, slot), value_rows[1], s);
            }
            mask.apply(step, s);
            const RowVector rescale = softmax.raise_row_max(s);
            const Scores p = softmax.weights(s, tile.weight_exponent);
            softmax.add_to_row_sum(rescale, p);

            WeightedKey* keys = weighted_keys(turn);
            Scores::for_each_column([&](int i) {
                keys[Scores::first_column() + Scores::column_offset(i)] = {value_rows[i], {p(0, i), p(1, i)}};
            });
            ptx::sync_warp();
            Values pv;
            mask.spoil_rows_that_saw(sum_values(job, tile, step, keys, pv), softmax);
            Values::for_each([&](int h, int i) { o(h, i) = o(h, i) * rescale[h] + pv(h, i); });
            turn = 1 - turn;
        }
        softmax.store_states(job, o, first_row, ptx::shared_memory());
        return states;
    }

private:
    using Scores = RegisterTile<PlainLayout<1>, kBlockKeys>;
    using Values = RegisterTile<PlainLayout<8>, kWidth>;
    static constexpr int kStateBytes = jobs::state_bytes(kWidth);

    // A score has a term of q with K, and under MLA one of qv with V.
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

    // Two tables take turns, so that one barrier is enough for each step.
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

    // Shifts the key's two scores into S.
    static TILEWISE_DEVICE void score_key(const jobs::Attention& job, const Query (&queries)[2],
                                          const std::byte* key, const std::byte* value, Scores& s) {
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
                    unrolled<8>([&](int i) { dot = fmaf(query.values[i], cells.values[i], dot); });
                    dots[h] += dot;
                }
            }
            unrolled<2>([&](int h) { totals[h] += terms[h].factor * dots[h]; });
        }
        unrolled<2>([&](int h) { s.shift_in(h, static_cast<float>(totals[h])); });
    }

    // Adds P V to `pv`. Returns the keys that it left out for values that are not finite, as
    // KvLoader::quarantine does.
    static TILEWISE_DEVICE uint64_t sum_values(const jobs::Attention& job, const Tile& tile, const Step& step,
                                               const WeightedKey* keys, Values& pv) {
        const int column = tile.slice * kWidth + Values::first_column();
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
            Values::for_each(
                [&](int h, int i) { pv(h, i) = fmaf(weighted.weights[h], values.values[i], pv(h, i)); });
        }
        return step.differs_by_row() ? reduce_lanes(spoiled, [](uint64_t a, uint64_t b) { return a | b; })
                                     : 0;
    }
};

TILEWISE_KERNEL(plain_tile, jobs::Attention, jobs::kPlainRows / 2 * kLanes, attend<PlainKernel>)

}  // namespace tilewise::cuda
