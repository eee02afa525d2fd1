#include "core/ops/append.h"

namespace tilewise {
namespace {

// A few microseconds of work.
constexpr int64_t kMinStoredPerThread = 16'384;

void rotate(const Append& op, int64_t position, float* values) {
    const int64_t pairs = op.rotary_cos->shape[3];
    for (int64_t pair = 0; pair < pairs; ++pair) {
        const int64_t first = op.rotary_interleaved ? 2 * pair : pair;
        const int64_t second = first + (op.rotary_interleaved ? 1 : pairs);
        const float cos = op.rotary_cos->value(0, 0, position, pair);
        const float sin = op.rotary_sin->value(0, 0, position, pair);
        const float turned = values[first] * cos - values[second] * sin;
        values[second] = values[first] * sin + values[second] * cos;
        values[first] = turned;
    }
}

void append_head(const Append& op, bool keys, int64_t head) {
    const Tensor& source = keys ? op.k : *op.v;
    const Tensor& cache = keys ? op.k_cache : *op.v_cache;
    const bool rotated = keys && op.rotary_cos;
    const bool same_bytes =
        source.format == cache.format && source.has_packed_rows() && cache.has_packed_rows();
    std::array<float, kMaxHeadSize> values;
    for (int64_t batch = 0; batch < op.batches(); ++batch) {
        const float descale = value_or(keys ? op.k_descales : op.v_descales, batch, head, 1);
        for (int64_t token = 0; token < op.tokens(batch); ++token) {
            const std::optional<Slot> target = op.target(batch, token);
            if (!target) continue;
            const Slot slot = op.new_sequences.locate(op.k, batch, token);
            const std::byte* from = source.row(slot.row, slot.column, head);
            std::byte* to = cache.row(target->row, target->column, head);
            if (same_bytes && !rotated && descale == 1) {
                std::memcpy(to, from, source.row_bytes());
                continue;
            }
            source.read_row(from, values.data());
            if (rotated) rotate(op, op.rotary_position(batch, token), values.data());
            for (int64_t i = 0; descale != 1 && i < source.shape[3]; ++i) values[i] /= descale;
            encode_row(cache.format, values.data(), cache.shape[3], to, cache.stride[3]);
        }
    }
}

}  // namespace

std::optional<Slot> Append::target(int64_t batch, int64_t token) const {
    if (!slot_mapping) return cache_sequences.locate(k_cache, batch, cached(batch) + token);
    const Slot slot = new_sequences.locate(k, batch, token);
    const int64_t flat = slot_mapping->index(slot.row, slot.column);
    if (flat < 0) return std::nullopt;
    return Slot{flat / k_cache.shape[1], flat % k_cache.shape[1]};
}

int64_t Append::rotary_position(int64_t batch, int64_t token) const {
    if (!rotary_positions) return cache_sequences.padding(batch) + cached(batch) + token;
    const Slot slot = new_sequences.locate(k, batch, token);
    return rotary_positions->index(slot.row, slot.column);
}

// Threads share out heads rather than tokens, so two tokens for one slot land in order.
void compute_rows(const Append& op, const Threads& threads) {
    if (op.k.empty()) return;
    const auto [rows, tokens, heads, size] = op.k.shape;
    const int64_t sides = op.v ? 2 : 1;
    threads.parallel_ranges(heads * sides, kMinStoredPerThread / size / tokens / rows,
                            [&](int64_t first, int64_t end) {
                                for (int64_t part = first; part < end; ++part)
                                    append_head(op, part % sides == 0, part / sides);
                            });
}

}  // namespace tilewise
