#include "core/exact_row.h"

#include <cmath>
#include <numeric>

namespace tilewise {

double exact_row(const Attention& op, RowIndex row, double* values) {
    std::array<float, kMaxHeadSize> query;
    std::array<float, kMaxHeadSize> cell;
    op.q.read_row(op.q.row(row.batch, row.token, row.head), query.data());
    const int64_t kv_head = row.head / op.group_size();
    const double scale = op.score_scale();
    const double mask_scale = op.mask_scale(row);
    const double slope = op.alibi_slope(row);

    // `total` and `values` are sums of weights exp(score - top), where `top` is the highest score so far.
    const double sink = op.sink(row);
    double top = std::max(sink, std::numeric_limits<double>::lowest());
    double total = std::exp(sink - top);
    std::fill_n(values, op.value_size(), 0.0);

    const KeyRange range = op.keys_allowed_by_rules(row.token);
    for (int64_t key = range.first; key < range.end; ++key) {
        const float mask = op.mask ? op.mask->value(row.batch, row.head, row.token, key) : 0.0F;
        if (mask == -kInfinity) continue;

        op.k.read_row(Attention::cache_row(op.k, row.batch, key, kv_head), cell.data());
        double score =
            scale * std::inner_product(query.data(), query.data() + op.key_size(), cell.data(), 0.0,
                                       std::plus<>(), [](double a, double b) { return a * b; });
        if (op.softcap > 0) score = op.softcap * std::tanh(score / op.softcap);
        score += mask_scale * mask - slope * static_cast<double>(std::abs(op.position(row.token) - key));

        const double decay = score > top ? std::exp(top - score) : 1.0;
        top = std::max(top, score);
        const double weight = std::exp(score - top);
        total = total * decay + weight;
        if (std::isnan(total)) break;
        op.v.read_row(Attention::cache_row(op.v, row.batch, key, kv_head), cell.data());
        for (int64_t i = 0; i < op.value_size(); ++i) values[i] = values[i] * decay + weight * cell[i];
    }
    if (total == 0) return -kInfinity;
    for (int64_t i = 0; i < op.value_size(); ++i) values[i] /= total;
    return top + std::log(total);
}

void write_exact_row(const Attention& op, RowIndex row) {
    std::array<double, kMaxHeadSize> exact;
    std::array<float, kMaxHeadSize> rounded;
    const double log_sum_exp = exact_row(op, row, exact.data());
    for (int64_t i = 0; i < op.value_size(); ++i) rounded[i] = static_cast<float>(exact[i]);
    op.write_row(row, rounded.data(), static_cast<float>(log_sum_exp));
}

}  // namespace tilewise
