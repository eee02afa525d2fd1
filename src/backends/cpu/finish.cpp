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

void merge_row(const RowStates& into, const RowStates& from, int64_t row, int64_t size) {
    const float top = std::max(into.max[row], from.max[row]);
    const float kept = weight_of(into.max[row], top);
    const float added = weight_of(from.max[row], top);
    into.max[row] = top;
    into.sum[row] = into.sum[row] * kept + from.sum[row] * added;
    float* out = into.out + row * into.stride;
    const float* part = from.out + row * from.stride;
    for (int64_t i = 0; i < size; ++i) out[i] = out[i] * kept + part[i] * added;
}

// Returns false, having written nothing, if the row is not finite.
bool finish_row(const Attention& op, std::span<const RowStates> states, int64_t row, RowIndex index) {
    const int64_t size = op.value_size();
    const RowStates& state = states[0];
    for (const RowStates& later : states.subspan(1)) merge_row(state, later, row, size);

    const float sink = op.sink(index);
    const float top = std::max(sink, state.max[row]);
    const float kept = weight_of(state.max[row], top);
    const float total = state.sum[row] * kept + (op.sinks ? weight_of(sink, top) : 0.0F);
    if (!std::isfinite(total)) return false;

    float* out = state.out + row * state.stride;
    const float share = total > 0 ? kept / total * op.value_descale(index) : 0.0F;
    // Adding zero clears the sign of a zero, which a hidden key could otherwise decide.
    for (int64_t i = 0; i < size; ++i) out[i] = out[i] * share + 0.0F;
    if (!all_finite(out, size)) return false;
    op.write_row(index, out, op.lse && total > 0 ? top + std::log(total) : -kInfinity);
    return true;
}

}  // namespace

void merge_states(const Attention& op, const Tile& tile, const RowStates& into, const RowStates& from) {
    for (int64_t row = 0; row < tile.rows(); ++row) merge_row(into, from, row, op.value_size());
}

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
