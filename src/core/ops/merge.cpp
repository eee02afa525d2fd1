#include "core/ops/merge.h"

#include <algorithm>
#include <cmath>

namespace tilewise {
namespace {

// A few microseconds of work.
constexpr int64_t kMinMergedPerThread = 16'384;

void merge_row(const Merge& op, int64_t batch, int64_t token, int64_t head) {
    // Some libraries mark an empty part with +inf.
    const auto lse_of = [&](const Merge::Part& part) {
        const float lse = part.lse.value(0, batch, head, token);
        return std::isinf(lse) ? -kInfinity : lse;
    };
    float max_score = -kInfinity;
    for (const Merge::Part& part : op.parts) max_score = std::max(max_score, lse_of(part));
    const auto weight_of = [&](const Merge::Part& part) {
        return lse_of(part) == -kInfinity ? 0.0F : std::exp(lse_of(part) - max_score);
    };
    float total = 0;
    for (const Merge::Part& part : op.parts) total += weight_of(part);

    const int64_t size = op.out.shape[3];
    std::array<float, kMaxHeadSize> sums;
    std::array<float, kMaxHeadSize> values;
    std::fill_n(sums.begin(), size, 0.0F);
    for (const Merge::Part& part : op.parts) {
        if (lse_of(part) == -kInfinity) continue;  // its values may be anything
        const float share = weight_of(part) / total;
        part.out.read_row(part.out.row(batch, token, head), values.data());
        for (int64_t i = 0; i < size; ++i) sums[i] += share * values[i];
    }
    encode_row(op.out.format, sums.data(), size, op.out.row(batch, token, head), op.out.stride[3]);
    if (op.lse)
        write_unaligned(op.lse->row(0, batch, head) + token * op.lse->stride[3], max_score + std::log(total));
}

}  // namespace

void check(const Merge& op) {
    require_cache("out", op.out);
    require_result("out", op.out, "lse", op.lse, op.out.shape);
    const std::initializer_list<Named> outputs{{"out", op.out}, {"lse", op.lse}};
    require_memory(outputs, {});
    for (const Merge::Part& part : op.parts) {
        require_result("partial_outs", part.out, "partial_lses", part.lse, op.out.shape);
        require_memory(outputs, {{"partial_outs", part.out}, {"partial_lses", part.lse}});
    }
}

void compute_rows(const Merge& op, const Threads& threads) {
    if (op.out.empty()) return;
    const int64_t tokens = op.out.shape[1];
    const int64_t heads = op.out.shape[2];
    const int64_t grain = kMinMergedPerThread / (op.out.shape[3] * (std::ssize(op.parts) + 1));
    threads.parallel_ranges(op.out.shape[0] * tokens * heads, grain, [&](int64_t first, int64_t end) {
        for (int64_t row = first; row < end; ++row)
            merge_row(op, row / heads / tokens, row / heads % tokens, row % heads);
    });
}

}  // namespace tilewise
