// Turns the dot products of Q and K into scores: the scale, the softcap, ALiBi, the rules and the mask.
#pragma once

#include "backends/cuda/kernels/attention/kv_steps.h"
#include "backends/cuda/kernels/attention/softmax.h"

namespace tilewise::cuda {

// The instruction for tanh has only 11 good bits.
TILEWISE_DEVICE float exact_tanh(float x) {
    const float square = x * x;
    const float series =
        fmaf(x * square,
             fmaf(square, fmaf(square, fmaf(square, 62.0F / 2835, -17.0F / 315), 2.0F / 15), -1.0F / 3), x);
    const float decay = ptx::quick_exp2(-2 * kLog2OfE * fabsf(x));
    return square > 0.0625F ? copysignf((1 - decay) * ptx::quick_reciprocal(1 + decay), x) : series;
}

// Scores is a RegisterTile with a column for each key of a step.
template <class Scores>
class ScoreMask {
public:
    // The warp's scores start at `first_row` of Q. A row past the tile's end borrows the terms of the last.
    TILEWISE_DEVICE ScoreMask(const jobs::Attention& job, const Tile& tile, int first_row)
        : job_(job), tile_(tile) {
        unrolled<2>(
            [&](int h) { rows_[h] = lesser(own_tile_row<Scores>(job, first_row, h), tile.rows - 1); });
    }

    TILEWISE_DEVICE void apply(const Step& step, Scores& s) {
        if (job_.pairs_rows != 0) Scores::for_each_column([&](int i) { s(0, i) = s(1, i) += s(0, i); });
        seen_ = 0;
        TILEWISE_UNROLL
        for (int h = 0; h < 2; ++h) {
            const float factor = terms_of(h).factor;
            Scores::for_each_column([&](int i) { s(h, i) *= factor; });
            if (job_.softcap > 0 || job_.slopes.data != nullptr || terms_of(h).late_factor != 1)
                add_terms(step, h, s);
            if (step.seen_by_all != low_bits(Scores::kColumns) || step.is_biased) hide_keys(step, h, s);
        }
    }

    // Makes a row NaN if it saw one of these keys of the last step, which must have differed by row.
    TILEWISE_DEVICE void spoil_rows_that_saw(uint64_t keys, OnlineSoftmax& softmax) const {
        if (keys == 0) return;
        const uint32_t own = own_bits(keys);
        unrolled<2>([&](int h) {
            if ((seen_ >> (16 * h) & own) != 0) softmax.own_row_sum[h] = NAN;
        });
    }

private:
    static_assert(Scores::kOwnColumns <= 16);

    TILEWISE_DEVICE const jobs::RowTerms& terms_of(int h) const { return row_terms(job_)[rows_[h]]; }

    // From a bit for each key of the step to a bit for each of the thread's.
    static TILEWISE_DEVICE uint32_t own_bits(uint64_t keys) {
        keys >>= Scores::first_column();
        uint32_t own = 0;
        Scores::for_each_column([&](int i) { own |= (keys >> Scores::column_offset(i) & 1U) << i; });
        return own;
    }

    TILEWISE_DEVICE void add_terms(const Step& step, int h, Scores& s) const {
        const jobs::RowTerms& terms = terms_of(h);
        const float late_factor = terms.late_factor;
        Scores::for_each_column([&](int i) { s(h, i) *= late_factor; });
        if (job_.softcap > 0) {
            const float inverse = ptx::quick_reciprocal(job_.softcap);
            Scores::for_each_column([&](int i) { s(h, i) = job_.softcap * exact_tanh(s(h, i) * inverse); });
        }
        if (job_.slopes.data == nullptr) return;
        const float slope = terms.slope;
        const uint32_t first_distance =
            static_cast<uint32_t>(terms.position) - step.first_key - Scores::first_column();
        Scores::for_each_column([&](int i) {
            const auto distance = static_cast<int>(first_distance - Scores::column_offset(i));
            s(h, i) = fmaf(-slope, fabsf(static_cast<float>(distance)), s(h, i));
        });
    }

    TILEWISE_DEVICE void hide_keys(const Step& step, int h, Scores& s) {
        const jobs::RowTerms& terms = terms_of(h);
        const jobs::Marks& marks = job_.marks;
        uint64_t keys = step.seen_by_any;
        if (step.differs_by_row()) {
            keys &= step_bits<Scores::kColumns>(terms.first_key, terms.end_key, step.first_key);
            if (marks.tokens != nullptr) {
                keys &= marks.tokens[marks.place(tile_.batch, terms.head, terms.token, marks.token_count) +
                                     block_of(marks, step.first_key)] >>
                        (step.first_key % kBlockKeys);
            }
        }
        uint32_t seen = own_bits(keys);
        if (step.is_biased)
            seen = add_bias(job_.mask.row(tile_.batch, terms.head, terms.token), step, seen, h, s);
        Scores::for_each_column([&](int i) {
            if ((seen >> i & 1U) == 0) s(h, i) = -kInfinity;
        });
        seen_ |= seen << (16 * h);
    }

    // Adds the mask's values to the scores of the keys in `seen`, and returns those that it leaves visible.
    TILEWISE_DEVICE uint32_t add_bias(const std::byte* row, const Step& step, uint32_t seen, int h,
                                      Scores& s) const {
        const float scale = terms_of(h).mask_scale;
        TILEWISE_NO_UNROLL
        for (int i = 0; i < Scores::kOwnColumns; ++i) {
            const int key = step.first_key + Scores::first_column() + Scores::column_offset(i);
            const float bias = (seen >> i & 1U) != 0 ? value_at(job_.mask, row, key) : -kInfinity;
            if (bias == -kInfinity) seen &= ~(1U << i);
            s.shift_in(h, fmaf(scale, bias, s(h, 0)));
        }
        return seen;
    }

    const jobs::Attention& job_;
    const Tile& tile_;
    int rows_[2]{};
    uint32_t seen_ = 0;  // 16 bits for each row: the thread's keys that it saw, unless the last step was full
};

}  // namespace tilewise::cuda
