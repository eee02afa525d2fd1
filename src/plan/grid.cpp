#include "plan/grid.h"

#include <bit>

namespace tilewise {
namespace {

constexpr int kMostFixedSpans = 16;

Tiling tiling_for(const Attention& op, const TileShape& shape, int processors, Techniques techniques) {
    // Heads with masks of their own see different keys.
    const int64_t members = op.mask && op.mask->shape[1] > 1 ? 1 : even_part(op.group_size(), shape.rows);
    const int most_fixed = shape.kind == TileKind::low ? kMostFixedSpans : 1;
    const int most_splits = op.batch_invariant ? std::min(shape.most_splits, most_fixed) : shape.most_splits;
    return {.band_tokens = static_cast<int>(shape.rows / members),
            .members = static_cast<int>(members),
            .parts = static_cast<int>(op.kv_heads() * ceil_div(op.group_size(), members) * shape.slices),
            .step_shift = std::countr_zero(static_cast<unsigned>(shape.step_keys)),
            .processors = processors,
            .most_waves = shape.most_waves,
            .most_splits = techniques.splits ? most_splits : 1,
            .fixes_splits = op.batch_invariant};
}

bool may_serve(const Attention& op, const Tiling& tiling) {
    if (op.query_sequences.are_on_device()) return op.q.shape[1] >= tiling.least_queries;
    for (int64_t batch = 0; batch < op.batches(); ++batch) {
        if (op.queries(batch) >= tiling.least_queries && op.queries(batch) <= tiling.most_queries)
            return true;
    }
    return false;
}

void set_bounds(const Attention& op, Grid& grid) {
    const Tiling& tiling = grid.tiling;
    int64_t bands =
        op.batches() * ceil_div(std::min<int64_t>(op.q.shape[1], tiling.most_queries), tiling.band_tokens);
    if (op.query_sequences.offsets)
        bands = std::min(bands, op.batches() + op.q.shape[1] / tiling.band_tokens);
    const int64_t tiles = bands * tiling.parts;
    const auto steps = tiling.steps_in({0, op.key_sequences.most_slots(op.k)});
    const int splits = tiling.fixes_splits ? tiling.splits(steps, steps)
                                           : std::clamp(steps / Tiling::kLeastSteps, 1, tiling.most_splits);
    const int64_t pieces = int64_t{tiling.processors} * tiling.most_waves;
    if (splits > 1) grid.most_split_spans = tiling.fixes_splits ? tiles * splits : pieces;
    grid.most_spans = std::min(tiles * splits, tiles + grid.most_split_spans);
}

}  // namespace

std::vector<Grid> plan_grids(const Attention& op, std::span<const TileShape> shapes, int processors,
                             Techniques techniques) {
    std::vector<Grid> grids;
    // Unless some are empty, each sequence then has one token, and a launch for longer ones would be wasted.
    const bool looks_like_decode = op.query_sequences.offsets && op.query_sequences.are_on_device() &&
                                   op.q.shape[1] <= op.batches() && !op.batch_invariant;
    int least_queries = 1;
    for (size_t index = 0; index < shapes.size() && !op.out.empty(); ++index) {
        Grid grid{index, tiling_for(op, shapes[index], processors, techniques)};
        const bool is_last = index + 1 == shapes.size();
        const bool parts_a_group = grid.tiling.members < tiling_for(op, shapes.back(), 1, {}).members;
        if (!is_last && parts_a_group) continue;
        grid.tiling.least_queries = least_queries;
        if (!is_last && !looks_like_decode) grid.tiling.most_queries = grid.tiling.band_tokens;
        least_queries = grid.tiling.band_tokens + 1;
        if (grid.tiling.least_queries > grid.tiling.most_queries || !may_serve(op, grid.tiling)) continue;
        set_bounds(op, grid);
        grids.push_back(grid);
        if (looks_like_decode) break;
    }
    return grids;
}

}  // namespace tilewise
