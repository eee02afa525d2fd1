// Seeded random problems. To try others: RC_PARAMS="seed=7 max_success=5000" build/bin/tilewise_tests
#include <rapidcheck.h>

#include <cmath>

#include "support/backends.h"
#include "support/random_problem.h"

namespace tilewise::test {
namespace {

using Properties = BackendTest;

Techniques pick_techniques() { return {pick(0, 7) != 7, pick(0, 7) != 7, pick(0, 7) != 7}; }

TEST_P(Properties, MatchFloat64) {
    Report seen;
    int64_t cases = 0;
    EXPECT_TRUE(rc::check([&] {
        ++cases;
        const Problem problem = random_problem();
        RC_LOG() << describe(problem.op) << '\n';
        const int threads = pick_threads();
        const Report report = run(problem.op, threads, pick_techniques());
        const testing::AssertionResult result = matches_reference(problem.op);
        if (!result) RC_FAIL(result.message());
        // Otherwise the float64 repair could be hiding a fault of the kernels.
        RC_ASSERT(report.rows_redone == 0);
        seen.decode_tiles += report.decode_tiles;
        seen.prefill_tiles += report.prefill_tiles;
        seen.split_tiles += report.split_tiles;
        seen.blocks.empty += report.blocks.empty;
        seen.blocks.full += report.blocks.full;
        seen.blocks.partial += report.blocks.partial;
    }));
    for (const int64_t count : {seen.decode_tiles, seen.prefill_tiles, seen.split_tiles, seen.blocks.empty,
                                seen.blocks.full, seen.blocks.partial}) {
        EXPECT_GT(count, min_visits(cases)) << "the problems no longer reach every path";
    }
}

TEST_P(Properties, GiveTheSameBitsOnAnyPoolOfTheSameSize) {
    EXPECT_TRUE(rc::check([&] {
        const Problem problem = random_problem();
        const auto threads = static_cast<int>(pick(2, 4));
        run(problem.op, threads);
        const std::vector<uint32_t> first = problem.bits();

        problem.clear_outputs();
        run_one(*GetParam().make(), &problem.op, {Threads::serial(threads), {}});
        RC_ASSERT((problem.bits() == first));
    }));
}

bool token_sees(const Attention& op, int64_t token, int64_t key) {
    const KeyRange range = op.keys_allowed_by_rules(0, token);
    if (key < range.first || key >= range.end) return false;
    for (int64_t row = 0; row < op.batches() * op.heads(); ++row) {
        if (!op.mask || op.mask->value(row / op.heads(), row % op.heads(), token, key) != -kInfinity)
            return true;
    }
    return false;
}

TEST_P(Properties, KeepATokensBitsWhateverTheCellsHiddenFromItHold) {
    EXPECT_TRUE(rc::check([&] {
        Draws draws = GetParam().draws;
        draws.quantized = !is_on_gpu() && one_in(3);
        draw_for(draws);
        const Problem problem = random_problem();
        const Attention& op = problem.op;
        RC_LOG() << describe(op) << '\n';
        const int64_t token = pick(0, op.max_queries() - 1);
        const int threads = pick_threads();
        run(op, threads);
        const std::vector<uint32_t> clean = problem.bits(token);

        const float poison = std::array{NAN, kInfinity, -60000.0F}[pick(0, 2)];
        for (int64_t key = 0; key < op.max_keys(); ++key) {
            if (token_sees(op, token, key)) continue;
            for (Tensor cell : {op.k, op.v}) {
                cell.data = cell.row(0, key, 0);
                cell.shape[1] = 1;
                fill(cell, constant(poison));
            }
        }
        run(op, threads);
        RC_ASSERT((problem.bits(token) == clean));
    }));
}

TILEWISE_TEST_ON(fast_backends(), Properties);

}  // namespace
}  // namespace tilewise::test
