// The one description of attention, whichever door the call came through. tilewise.h defines the fields.
#pragma once

#include <algorithm>
#include <optional>

#include "core/tensor.h"

namespace tilewise {

constexpr int64_t kMaxHeadSize = 4096;

// The keys [first, end).
struct KeyRange {
    int64_t first = 0;
    int64_t end = 0;

    bool empty() const { return end <= first; }
    int64_t size() const { return std::max<int64_t>(end - first, 0); }
    KeyRange meet(KeyRange other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
    KeyRange hull(KeyRange other) const {
        if (empty() || other.empty()) return empty() ? other : *this;
        return {std::min(first, other.first), std::max(end, other.end)};
    }
};

// Zero turns a rule off.
struct Rules {
    bool causal = false;
    int64_t window_left = 0;
    int64_t window_right = 0;
    int64_t chunk = 0;
};

// One row of the output.
struct RowIndex {
    int64_t batch;
    int64_t token;
    int64_t head;
};

struct Attention {
    Tensor q, k, v, out;
    std::optional<Tensor> lse, mask, mask_scales, alibi_slopes, sinks;
    float scale = 0;
    float softcap = 0;
    Rules rules;

    int64_t batches() const { return q.shape[0]; }
    int64_t queries() const { return q.shape[1]; }
    int64_t heads() const { return q.shape[2]; }
    int64_t keys() const { return k.shape[1]; }
    int64_t kv_heads() const { return k.shape[2]; }
    int64_t group_size() const { return heads() / kv_heads(); }
    int64_t key_size() const { return k.shape[3]; }
    int64_t value_size() const { return v.shape[3]; }
    double score_scale() const;

    int64_t rows() const { return out.empty() ? 0 : batches() * queries() * heads(); }
    RowIndex row_index(int64_t row) const {
        return {row / heads() / queries(), row / heads() % queries(), row % heads()};
    }

    int64_t position(int64_t token) const { return token + keys() - queries(); }
    KeyRange keys_allowed_by_rules(int64_t token) const;

    // Where a key lies in `cache`, which is k or v. Back ends find keys only through this, and never assume
    // that two keys are neighbours, so another kind of cache changes nothing else.
    static const std::byte* cache_row(const Tensor& cache, int64_t batch, int64_t key, int64_t kv_head) {
        return cache.row(batch, key, kv_head);
    }

    float mask_scale(RowIndex row) const { return per_head(mask_scales, row, 1); }
    float alibi_slope(RowIndex row) const { return per_head(alibi_slopes, row, 0); }
    float sink(RowIndex row) const { return per_head(sinks, row, -kInfinity); }

    void write_row(RowIndex row, const float* values, float log_sum_exp) const;

private:
    static float per_head(const std::optional<Tensor>& tensor, RowIndex row, float absent) {
        return tensor ? tensor->value(0, 0, row.batch, row.head) : absent;
    }
};

// Both throw InvalidArgument. The first looks at everything but the data pointers, the second at those.
void check_description(const Attention& op);
void check_memory(const Attention& op);

}  // namespace tilewise
