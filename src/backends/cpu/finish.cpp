#include "backends/cpu/finish.h"

#include <bit>
#include <cmath>

#include "core/exact_row.h"

namespace tilewise::cpu {
namespace {

bool all_finite(const float* values, int64_t count) {
    constexpr uint32_t kExponent = 0x7f800000U;
    uint32_t found = 0;
    for (int64_t i = 0; i < count; ++i) {
        found |= static_cast<uint32_t>((std::bit_cast<uint32_t>(values[i]) & kExponent) == kExponent);
    }
    return found == 0;
}

float weight_of(float score, float top) { return score == top ? 1.0F : std::exp(score - top); }

// Returns false, having written nothing, if the row is not finite.
bool finish_row(const Attention& op, std::span<const RowStates> states, int64_t row, RowIndex index) {
    const float sink = op.sink(index);
    float top = sink;
    for (const RowStates& state : states) top = std::max(top, state.max[row]);
    float total = op.sinks ? weight_of(sink, top) : 0.0F;
    for (const RowStates& state : states) total += state.sum[row] * weight_of(state.max[row], top);
    if (!std::isfinite(total)) return false;

    const int64_t size = op.value_size();
    float* out = states[0].out + row * states[0].stride;
    for (const RowStates& state : states) {
        const float share = total > 0 ? weight_of(state.max[row], top) / total : 0.0F;
        const float* part = state.out + row * state.stride;
        if (part == out) {
            // Adding zero clears the sign of a zero, which a hidden key could otherwise decide.
            for (int64_t i = 0; i < size; ++i) out[i] = out[i] * share + 0.0F;
        } else {
            for (int64_t i = 0; i < size; ++i) out[i] += part[i] * share;
        }
    }
    if (!all_finite(out, size)) return false;
    op.write_row(index, out, op.lse && total > 0 ? top + std::log(total) : -kInfinity);
    return true;
}

}  // namespace

int64_t finish_rows(const Attention& op, const Plan& plan, const Tile& tile,
                    std::span<const RowStates> states, int64_t first_row, int64_t end_row) {
    int64_t redone = 0;
    plan.for_each_row(op, tile, [&](int64_t row, int64_t /*place*/, RowIndex index) {
        if (row < first_row || row >= end_row || finish_row(op, states, row, index)) return;
        write_exact_row(op, index);
        ++redone;
    });
    return redone;
}

}  // namespace tilewise::cpu
