// Ragged and paged batches give what each sequence gives alone and dense.
#include <rapidcheck.h>

#include "support/backends.h"
#include "support/pages.h"
#include "support/random_batch.h"

namespace tilewise::test {
namespace {

using Batches = BackendTest;

TEST_P(Batches, MatchFloat64InAnyLayout) {
    Report seen;
    int64_t cases = 0;
    EXPECT_TRUE(rc::check([&] {
        ++cases;
        const Batch batch = random_batch(random_sequences());
        RC_LOG() << describe(batch.op) << '\n';
        const Report report = run(batch.op, pick_threads());
        const testing::AssertionResult result = batch.matches_reference();
        if (!result) RC_FAIL(result.message());
        // Otherwise the float64 repair could be hiding a read of an unused slot.
        RC_ASSERT(report.rows_redone == 0);
        seen.decode_tiles += report.decode_tiles;
        seen.prefill_tiles += report.prefill_tiles;
        seen.split_tiles += report.split_tiles;
    }));
    EXPECT_GT(std::min({seen.decode_tiles, seen.prefill_tiles, seen.split_tiles}), min_visits(cases))
        << "the batches no longer reach every path";
}

TEST_P(Batches, MayHoldNoSequenceOrNoToken) {
    Batch batch(noise_sequences({}, {{0, 0}, {0, 5}}), {Packing::packed}, {Packing::paged});
    run(batch.op);
    EXPECT_TRUE(batch.matches_reference());

    batch.op.query_sequences.offsets = make_indices(batch.store, {0});
    batch.op.key_sequences.lengths = make_indices(batch.store, {});
    run(batch.op);
    EXPECT_TRUE(batch.matches_reference());
}

TEST_P(Batches, MayShareARowOfTheCache) {
    Problem problem = Problem::ramp({.keys = 100, .batches = 3});
    fill(problem.op.v, [](int64_t row, int64_t key, auto...) { return static_cast<float>(100 * row + key); });
    problem.op.key_sequences.rows = make_indices(problem.store, {2, 0, 2});
    run(problem.op);
    EXPECT_FLOAT_EQ(problem.op.out.value(0, 0, 0, 0), 249.5F);
    EXPECT_FLOAT_EQ(problem.op.out.value(1, 0, 0, 0), 49.5F);
    EXPECT_FLOAT_EQ(problem.op.out.value(2, 0, 0, 0), 249.5F);
}

TEST_P(Batches, ReadNoEntryOfThePageTablePastTheLength) {
    if (is_mirrored() && backend_->name() == "cuda") GTEST_SKIP() << "the test itself would copy the table";
    for (const int64_t queries : {1, 70}) {
        for (const auto& [page_size, keys] : {std::pair{1, 100}, {16, 192}, {16, 193}, {7, 0}}) {
            Batch batch(noise_sequences({.heads = 2}, {{queries, keys}}), {},
                        {.packing = Packing::paged, .page_size = page_size, .min_table_slots = 300});
            Tensor& table = *batch.op.key_sequences.page_table;
            const int64_t bytes_in_use = ceil_div(keys, page_size) * table.stride[3];
            const Pages pages(2);
            pages.allow(0);
            std::copy_n(table.data, bytes_in_use, pages.page(1) - bytes_in_use);
            table.data = pages.page(1) - bytes_in_use;
            run(batch.op);
            EXPECT_TRUE(batch.matches_reference());
        }
    }
}

TEST_P(Batches, RedoAnOverflowingRowInItsOwnSlot) {
    std::vector<Problem> sequences = noise_sequences({.k = Format::f32}, {{2, 9}, {3, 40}});
    fill(sequences[1].op.q, constant(0));
    fill(sequences[1].op.v, constant(3e38F));
    const Batch batch(std::move(sequences), {Packing::packed},
                      {.packing = Packing::paged, .page_size = 3, .left_padding = true});
    // A GPU scales its sums instead.
    EXPECT_EQ(run(batch.op).rows_redone, is_on_gpu() ? 0 : 3);
    EXPECT_TRUE(batch.matches_reference());
}

TEST_P(Batches, WithNoQueryInUseMayHaveAMaskWithNoRows) {
    Problem problem({.queries = 3, .keys = 70});
    problem.op.query_sequences.lengths = make_indices(problem.store, {0});
    problem.op.mask = Tensor{.format = Format::f16, .rank = 2, .shape = {1, 1, 0, 70}};
    const std::vector<uint32_t> untouched = problem.bits();
    run(problem.op);
    EXPECT_EQ(problem.bits(), untouched);
}

TILEWISE_TEST_ON(fast_backends(), Batches);

}  // namespace
}  // namespace tilewise::test
