// Plans for ragged and paged batches.
#include "plan/planner.h"
#include "support/batch.h"

namespace tilewise::test {
namespace {

Plan plan_for(const std::vector<Lengths>& lengths, int64_t table_slots = 0) {
    const Batch batch(noise_sequences({.heads = 8, .kv_heads = 2, .key_size = 32}, lengths),
                      {Packing::packed}, {.packing = Packing::paged, .least_table_slots = table_slots});
    Plan plan;
    make_plan(batch.op, MaskMap(), {16, 20, 24, int64_t{256} << 10, 6, 200'000}, {}, plan);
    return plan;
}

std::vector<std::array<int64_t, 4>> spans_of(const Plan& plan) {
    std::vector<std::array<int64_t, 4>> spans;
    spans.reserve(plan.spans.size());
    for (const Span& span : plan.spans)
        spans.push_back({span.tile, span.first_block, span.end_block, span.keys});
    return spans;
}

TEST(BatchPlanner, DecodesKeepTheLowTileBesideAPrefill) {
    const Plan plan = plan_for({{1, 500}, {200, 200}, {0, 50}, {2, 70}});
    std::array<int64_t, 4> rows{};
    for (const Tile& tile : plan.tiles) {
        const int64_t sequence = plan.bands[tile.band].batch;
        EXPECT_EQ(tile.kind, sequence == 1 ? TileKind::tall : TileKind::low) << sequence;
        rows[sequence] += tile.rows();
    }
    EXPECT_EQ(rows, (std::array<int64_t, 4>{8, 1600, 0, 16}));
}

TEST(BatchPlanner, SplitsFollowTheLengthsAndNotTheTablesWidth) {
    const std::vector<Lengths> lengths{{1, 20}, {1, 4000}, {1, 0}};
    const Plan narrow = plan_for(lengths);
    const Plan wide = plan_for(lengths, 400'000);
    EXPECT_EQ(spans_of(wide), spans_of(narrow));
    EXPECT_EQ(wide.shares, narrow.shares);
    for (const Tile& tile : wide.tiles) EXPECT_EQ(tile.spans > 1, wide.bands[tile.band].batch == 1);
}

}  // namespace
}  // namespace tilewise::test
