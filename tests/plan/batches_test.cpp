// Plans for ragged and paged batches.
#include "plan/cpu/planner.h"
#include "support/batch.h"

namespace tilewise::test {
namespace {

Plan plan_for(const std::vector<Lengths>& lengths, int64_t table_slots = 0) {
    const Batch batch(noise_sequences({.heads = 8, .kv_heads = 2, .key_size = 32}, lengths),
                      {Packing::packed}, {.packing = Packing::paged, .min_table_slots = table_slots});
    Plan plan;
    make_plan(batch.op, MaskMap(), {16, 20, 24, int64_t{256} << 10, 6, 200'000}, {}, plan);
    return plan;
}

std::vector<std::array<int64_t, 4>> kv_splits_of(const Plan& plan) {
    std::vector<std::array<int64_t, 4>> kv_splits;
    kv_splits.reserve(plan.kv_splits.size());
    for (const KvSplit& kv_split : plan.kv_splits)
        kv_splits.push_back({kv_split.tile, kv_split.first_block, kv_split.end_block, kv_split.keys});
    return kv_splits;
}

TEST(BatchPlanner, DecodesKeepTheDecodeKernelBesideAPrefill) {
    const Plan plan = plan_for({{1, 500}, {200, 200}, {0, 50}, {2, 70}});
    std::array<int64_t, 4> rows{};
    for (const Tile& tile : plan.tiles) {
        const int64_t sequence = plan.q_blocks[tile.q_block].batch;
        EXPECT_EQ(tile.kind, sequence == 1 ? TileKind::prefill : TileKind::decode) << sequence;
        rows[sequence] += tile.rows();
    }
    EXPECT_EQ(rows, (std::array<int64_t, 4>{8, 1600, 0, 16}));
}

TEST(BatchPlanner, SplitsFollowTheLengthsAndNotTheTablesWidth) {
    const std::vector<Lengths> lengths{{1, 20}, {1, 4000}, {1, 0}};
    const Plan narrow = plan_for(lengths);
    const Plan wide = plan_for(lengths, 400'000);
    EXPECT_EQ(kv_splits_of(wide), kv_splits_of(narrow));
    EXPECT_EQ(wide.shares, narrow.shares);
    for (const Tile& tile : wide.tiles) EXPECT_EQ(tile.kv_splits > 1, wide.q_blocks[tile.q_block].batch == 1);
}

}  // namespace
}  // namespace tilewise::test
