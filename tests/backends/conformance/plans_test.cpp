#include <rapidcheck.h>

#include "core/error.h"
#include "schedule/held_plan.h"
#include "support/allocations.h"
#include "support/backends.h"
#include "support/random_batch.h"

namespace tilewise::test {
namespace {

class Plans : public BackendTest {
protected:
    HeldPlan plan_for(const Attention& op, int64_t most_keys = 0, int threads = 8) {
        check_description(op);
        return {op, most_keys, Device::cpu, *backend_, options_for(threads)};
    }

    // In a workspace of just the size asked for, unaligned and full of NaN.
    static Report replay(HeldPlan& plan, const Attention& op) {
        check_description(op);
        std::vector<std::byte> memory(plan.workspace_bytes() + 1, std::byte{0xff});
        const Threads threads = options_for(8).threads;
        const int64_t before = allocations();
        const Report report = plan.run(op, threads, &memory[1], memory.size() - 1);
        // A GPU's driver allocates as it likes.
        EXPECT_TRUE(is_on_gpu() || allocations() == before);
        return report;
    }

    // Ramps in a cache of 1000 slots each.
    static Problem ramps(const std::vector<int64_t>& lengths) {
        Problem problem = Problem::ramp({.keys = 1000, .heads = 16, .batches = std::ssize(lengths)});
        problem.op.key_sequences.lengths = make_indices(problem.store, lengths);
        return problem;
    }
};

auto counts(const Report& report) {
    return std::array{report.decode_tiles, report.prefill_tiles,  report.split_tiles, report.blocks.empty,
                      report.blocks.full,  report.blocks.partial, report.rows_redone};
}

TEST_P(Plans, MadeAheadDoWhatTheCallDoes) {
    EXPECT_TRUE(rc::check([&] {
        Batch batch = random_batch(random_sequences());
        batch.op.batch_invariant = one_in(4);
        batch.op.constant_mask = true;
        const int threads = pick_threads();
        const Report direct = run(batch.op, threads);
        const std::vector<uint32_t> expected = batch.bits();

        batch.clear_outputs();
        HeldPlan plan = plan_for(batch.op, 0, threads);
        RC_ASSERT((counts(replay(plan, batch.op)) == counts(direct)));
        RC_ASSERT((batch.bits() == expected));
    }));
}

TEST_P(Plans, ForMostKeysServeAnyShorterSequences) {
    int64_t split_tiles = 0;
    int64_t cases = 0;
    EXPECT_TRUE(rc::check([&] {
        ++cases;
        const Batch batch = random_batch(random_sequences(false));
        RC_LOG() << describe(batch.op) << '\n';
        const auto spare = pick_from<int64_t>({0, 1, pick(2, 300), 20'000});
        HeldPlan plan = plan_for(batch.op, std::max<int64_t>(batch.op.max_keys() + spare, 1), pick_threads());
        const Report report = replay(plan, batch.op);
        const testing::AssertionResult result = batch.matches_reference();
        if (!result) RC_FAIL(result.message());
        RC_ASSERT(report.rows_redone == 0);
        split_tiles += report.split_tiles;
    }));
    EXPECT_GT(split_tiles, min_visits(cases)) << "the plans no longer have splits to refit";
}

TEST_P(Plans, ServeEveryLayerAfterThePlannedTensorsAreGone) {
    const auto layer = [](uint32_t seed) {
        return Batch(noise_sequences({.heads = 4, .kv_heads = 2}, {{1, 900}, {30, 70}, {1, 0}}, seed),
                     {Packing::packed}, {.packing = Packing::paged, .page_size = seed});
    };
    HeldPlan plan = plan_for(layer(1).op);
    for (const uint32_t seed : {10, 20, 30}) {
        const Batch batch = layer(seed);
        replay(plan, batch.op);
        EXPECT_TRUE(batch.matches_reference());
    }
}

// These choose the CPU's operands, which need different amounts of scratch memory.
TEST_P(Plans, ServeRunsWithOtherQueryTypesOrWithoutALogSumExp) {
    if (is_on_gpu()) GTEST_SKIP() << "a GPU has products of its own";
    for (const Format cache : {Format::q8_0, Format::bf16}) {
        Sizes sizes{.queries = 64, .keys = 200, .key_size = 128, .k = cache};
        HeldPlan plan = plan_for(Problem(sizes).op, 0, 1);
        sizes.q = Format::bf16;
        Problem problem(sizes);
        problem.op.lse.reset();
        EXPECT_EQ(plan.workspace_bytes(), plan_for(problem.op, 0, 1).workspace_bytes());
        replay(plan, problem.op);
        EXPECT_TRUE(matches_reference(problem.op));
    }
}

TEST_P(Plans, ReplayWithChangedLengths) {
    HeldPlan plan = plan_for(ramps({16}).op, 1000);
    for (const auto& [length, mean] : {std::pair{16, 7.5F}, {1000, 499.5F}, {3, 1.0F}}) {
        const Problem problem = ramps({length});
        const Report report = replay(plan, problem.op);
        EXPECT_FLOAT_EQ(problem.out(0), mean);
        // A GPU deals its KV splits anew from the lengths. The CPU keeps the plan's.
        if (is_on_gpu()) {
            EXPECT_EQ(report.kv_splits, run(problem.op, 8).kv_splits);
        } else {
            EXPECT_GT(report.split_tiles, 0);
        }
    }
}

TEST_P(Plans, AreRefusedWhenStaleUnlessMadeForMostKeys) {
    const Problem planned = ramps({8, 8, 8, 8});
    const Problem problem = ramps({1000, 3, 0, 0});
    const std::vector<uint32_t> untouched = problem.bits();
    for (const int64_t most_keys : {0, 999}) {
        HeldPlan stale = plan_for(planned.op, most_keys);
        EXPECT_THROW(replay(stale, problem.op), InvalidArgument);
        EXPECT_EQ(problem.bits(), untouched);
    }
    HeldPlan plan = plan_for(planned.op, 1000);
    replay(plan, problem.op);
    for (int64_t batch = 0; const float mean : {499.5F, 1.0F, 0.0F, 0.0F}) {
        EXPECT_FLOAT_EQ(problem.op.out.value(batch++, 0, 0, 0), mean);
    }
}

TEST_P(Plans, ForMostKeysAreNotSizedByThePositionsOfTheFirstStep) {
    Problem problem = ramps({1000});
    problem.op.rules.causal = true;
    problem.op.first_positions = make_indices(problem.store, {0});
    HeldPlan plan = plan_for(problem.op, 1000);
    problem.op.first_positions = make_indices(problem.store, {998});
    EXPECT_GT(replay(plan, problem.op).split_tiles, 0);
    EXPECT_FLOAT_EQ(problem.out(0), 499);
}

// As a cache that is concatenated at each step: it starts empty, and its heads move apart.
TEST_P(Plans, ForMostKeysServeADenseCacheThatGrows) {
    const auto step = [](int64_t keys) {
        Problem problem({.keys = keys, .heads = 4, .kv_heads = 2});
        for (Tensor* cache : {&problem.op.k, &problem.op.v}) {
            cache->stride[1] = cache->row_bytes();
            cache->stride[2] = keys * cache->row_bytes();
        }
        return problem;
    };
    for (const int64_t first_keys : {0, 1}) {
        // With one key, the heads lie side by side, and so share a tile.
        HeldPlan plan = plan_for(step(first_keys).op, 500, 1);
        for (const int64_t keys : {0, 1, 2, 500}) {
            const Problem problem = step(keys);
            replay(plan, problem.op);
            EXPECT_TRUE(matches_reference(problem.op));
        }
    }
}

TILEWISE_TEST_ON(fast_backends(), Plans);

}  // namespace
}  // namespace tilewise::test
