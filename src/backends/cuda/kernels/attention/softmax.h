// The online softmax. In every kernel, a thread holds the scores of some keys for two rows. A Layout says
// which:
//
//   kStepKeys, kKeys     the keys of a step, and those that a thread holds
//   first_key(), key(i)  their sum is the place in the step of the thread's ith key
//   cell(scores, h, i)   that key's score in the thread's row h
//   kFirstGap, kEndGap   the lanes that share the rows, as in reduce_lanes
#pragma once

#include "backends/cuda/kernels/attention/walker.h"

namespace tilewise::cuda {

constexpr float kLog2OfE = 1.44269504F;

// What to take from scores before exp, so that a row of nothing but -inf gets weights of zero.
TILEWISE_DEVICE float base_of(float top) { return top == -kInfinity ? 0.0F : top; }

// e^(score - base) * 2^exponent
TILEWISE_DEVICE float weight_of(float score, float base, float exponent = 0) {
    return ptx::quick_exp2(fmaf(score - base, kLog2OfE, exponent));
}

// The instruction for tanh has only 11 good bits.
TILEWISE_DEVICE float exact_tanh(float x) {
    const float square = x * x;
    const float series =
        fmaf(x * square,
             fmaf(square, fmaf(square, fmaf(square, 62.0F / 2835, -17.0F / 315), 2.0F / 15), -1.0F / 3), x);
    const float rescale_factor = ptx::quick_exp2(-2 * kLog2OfE * fabsf(x));
    return square > 0.0625F ? copysignf((1 - rescale_factor) * ptx::quick_reciprocal(1 + rescale_factor), x)
                            : series;
}

template <class Layout>
class Softmax {
public:
    // A row past the tile's end borrows the terms of the last.
    TILEWISE_DEVICE Softmax(const Tile& tile, int first_row, int second_row)
        : rows_{lesser(first_row, tile.rows - 1), lesser(second_row, tile.rows - 1)} {}

    // Turns raw scores into weights, and gives the factors by which the rows' earlier sums shrink.
    template <Format kHalf, class Scores>
    TILEWISE_DEVICE void weigh(const jobs::Attention& job, const Tile& tile, const Step& step, Scores& scores,
                               float (&rescale)[2]) {
        if (job.pairs_rows != 0) {
            for_each_key([&](int i) {
                Layout::cell(scores, 0, i) = Layout::cell(scores, 1, i) += Layout::cell(scores, 0, i);
            });
        }
        seen_ = 0;
        TILEWISE_UNROLL
        for (int h = 0; h < 2; ++h) {
            const float factor = terms_of(job, h).factor;
            for_each_key([&](int i) { Layout::cell(scores, h, i) *= factor; });
            if (job.softcap > 0 || job.slopes.data != nullptr || terms_of(job, h).late_factor != 1)
                add_terms(job, step, h, scores);
            if (step.seen_by_all != low_bits(Layout::kStepKeys) || step.is_biased)
                apply_mask(job, tile, step, h, scores);

            float top = row_max_[h];
            for_each_key([&](int i) { top = fmaxf(top, Layout::cell(scores, h, i)); });
            top = max_lanes<Layout::kFirstGap, Layout::kEndGap>(top);
            const float base = base_of(top);
            float sum = 0;
            for_each_key([&](int i) {
                float& cell = Layout::cell(scores, h, i);
                cell = weight_of(cell, base, tile.weight_exponent);
                sum += cell;
            });
            rescale[h] = weight_of(row_max_[h], base);
            sums_[h] = fmaf(sums_[h], rescale[h], sum);
            row_max_[h] = top;
        }
        if constexpr (kHalf != Format::f32) {
            if (job.pairs_rows == 0) return;
            for_each_key([&](int i) {
                Layout::cell(scores, 1, i) -=
                    ptx::unpack<kHalf>(ptx::pack<kHalf>(Layout::cell(scores, 0, i), 0));
            });
        }
    }

    // Makes a row NaN if it saw one of these keys of a step that differs by row.
    TILEWISE_DEVICE void spoil(uint64_t keys) {
        if (keys == 0) return;
        uint32_t own = 0;
        for_each_key([&](int i) { own |= (keys >> Layout::first_key() >> Layout::key(i) & 1U) << i; });
        TILEWISE_UNROLL
        for (int h = 0; h < 2; ++h) {
            if ((seen_ >> (16 * h) & own) != 0) sums_[h] = NAN;
        }
    }

    // For the start of row h's state. All lanes must call it.
    TILEWISE_DEVICE Quad header(int h) const {
        return {{row_max_[h], sum_lanes<Layout::kFirstGap, Layout::kEndGap>(sums_[h]), 0, 0}};
    }

private:
    TILEWISE_DEVICE const jobs::RowTerms& terms_of(const jobs::Attention& job, int h) const {
        return row_terms(job)[rows_[h]];
    }

    template <class Visit>
    static TILEWISE_DEVICE void for_each_key(Visit visit) {
        TILEWISE_UNROLL
        for (int i = 0; i < Layout::kKeys; ++i) visit(i);
    }

    template <class Scores>
    TILEWISE_DEVICE void add_terms(const jobs::Attention& job, const Step& step, int h,
                                   Scores& scores) const {
        const jobs::RowTerms& terms = terms_of(job, h);
        const float late_factor = terms.late_factor;
        for_each_key([&](int i) { Layout::cell(scores, h, i) *= late_factor; });
        if (job.softcap > 0) {
            const float inverse = ptx::quick_reciprocal(job.softcap);
            for_each_key([&](int i) {
                Layout::cell(scores, h, i) = job.softcap * exact_tanh(Layout::cell(scores, h, i) * inverse);
            });
        }
        if (job.slopes.data == nullptr) return;
        const float slope = terms.slope;
        const uint32_t distance =
            static_cast<uint32_t>(terms.position) - step.first_key - Layout::first_key();
        for_each_key([&](int i) {
            float& cell = Layout::cell(scores, h, i);
            cell = fmaf(-slope, fabsf(static_cast<float>(static_cast<int>(distance - Layout::key(i)))), cell);
        });
    }

    template <class Scores>
    TILEWISE_DEVICE void apply_mask(const jobs::Attention& job, const Tile& tile, const Step& step, int h,
                                    Scores& scores) {
        const jobs::RowTerms& terms = terms_of(job, h);
        const jobs::Marks& marks = job.marks;
        uint64_t bits = step.seen_by_any;
        if (step.differs_by_row()) {
            bits &= step_bits<Layout::kStepKeys>(terms.first_key, terms.end_key, step.first_key);
            if (marks.tokens != nullptr) {
                bits &= marks.tokens[marks.place(tile.batch, terms.head, terms.token, marks.token_count) +
                                     block_of(marks, step.first_key)] >>
                        (step.first_key % kBlockKeys);
            }
        }
        bits >>= Layout::first_key();
        uint32_t seen = 0;
        for_each_key([&](int i) { seen |= (bits >> Layout::key(i) & 1U) << i; });
        if (step.is_biased)
            seen = add_bias(job, job.mask.row(tile.batch, terms.head, terms.token), step, seen, h, scores);
        for_each_key([&](int i) {
            if ((seen >> i & 1U) == 0) Layout::cell(scores, h, i) = -kInfinity;
        });
        seen_ |= seen << (16 * h);
    }

    // Returns the keys that are still seen.
    template <class Scores>
    TILEWISE_DEVICE uint32_t add_bias(const jobs::Attention& job, const std::byte* row, const Step& step,
                                      uint32_t seen, int h, Scores& scores) const {
        const float scale = terms_of(job, h).mask_scale;
        TILEWISE_NO_UNROLL
        for (int i = 0; i < Layout::kKeys; ++i) {
            const int key = step.first_key + Layout::first_key() + Layout::key(i);
            const float bias = (seen >> i & 1U) != 0 ? value_at(job.mask, row, key) : -kInfinity;
            if (bias == -kInfinity) seen &= ~(1U << i);
            // As with shift_in, the scores turn by one place.
            const float biased = fmaf(scale, bias, Layout::cell(scores, h, 0));
            for_each_key([&](int place) {
                Layout::cell(scores, h, place) =
                    place + 1 < Layout::kKeys ? Layout::cell(scores, h, place + 1) : biased;
            });
        }
        return seen;
    }

    int rows_[2]{};
    float row_max_[2] = {-kInfinity, -kInfinity};
    float sums_[2] = {0, 0};  // over this thread's keys
    uint32_t seen_ = 0;       // 16 bits for each row, of the last step if that was not clear
};

// For a thread that has two keys this far apart, whose rows it shares with the lanes of that many others.
template <int kKeyGap>
struct TwoKeys {
    static constexpr int kStepKeys = 2 * kKeyGap;
    static constexpr int kKeys = 2;
    static constexpr int kFirstGap = kLanes / kKeyGap;
    static constexpr int kEndGap = kLanes;

    static TILEWISE_DEVICE int first_key() { return lane_index() / kFirstGap; }
    static TILEWISE_DEVICE int key(int i) { return i * kKeyGap; }
    static TILEWISE_DEVICE float& cell(float (&scores)[4], int h, int i) { return scores[2 * i + h]; }
};

}  // namespace tilewise::cuda
