// Where the CPU multiplies 16-bit operands: quantized caches without a log-sum-exp, and bfloat16 throughout.
#include <rapidcheck.h>

#include <cmath>

#include "core/error.h"
#include "measure/accuracy.h"
#include "support/backends.h"

namespace tilewise::test {
namespace {

// A tenth of what is promised, since more would hide a decoder that is slightly wrong.
constexpr double kShortsTolerance = 1e-3;

class NarrowProducts : public BackendTest {
protected:
    void SetUp() override {
        if (is_on_gpu()) GTEST_SKIP() << "a GPU has products of its own";
    }

    // Calls check(problem) for the decode kernel and the prefill kernel, with both of the decode kernel's
    // formats.
    template <class Check>
    static void for_each_kernel(int64_t size, Check check) {
        for (const Format format : {Format::q8_0, Format::q4_0}) {
            for (const int64_t heads : {1, 2, 3, 4, 5, 6, 7, 49}) {
                SCOPED_TRACE(text(info(format).name, ", ", heads, " heads"));
                Problem problem({.keys = 99, .heads = heads, .key_size = size, .k = format});
                problem.op.lse.reset();
                check(problem);
            }
        }
    }

    // Also fails if a row was redone in float64.
    bool runs_accurately(const Attention& op, int threads = 2) {
        const bool redone = run(op, threads).rows_redone > 0;
        return !redone && measure::measure_accuracy(op, kMaxLength).within(kShortsTolerance);
    }
};

TEST_P(NarrowProducts, MatchFloat64) {
    draw_for({.max_products = GetParam().draws.max_products / 4, .quantized = true});
    EXPECT_TRUE(rc::check([&] {
        const Problem problem = random_problem();
        RC_LOG() << describe(problem.op) << '\n';
        RC_ASSERT(runs_accurately(problem.op, pick_threads()));
    }));
}

TEST_P(NarrowProducts, SumsOfTheLargestCodesDoNotWrap) {
    for_each_kernel(kMaxHeadSize, [&](Problem& problem) {
        // All of a key's terms have one sign. A score that wrapped would change which keys count.
        fill(problem.op.q, constant(1));
        fill(problem.op.k, by_key([](int64_t key) { return key < 70 ? 1.0F : -1.0F; }));
        fill(problem.op.v, by_key([](int64_t key) { return key < 70 ? -3.0F : 5.0F; }));
        EXPECT_TRUE(runs_accurately(problem.op));
    });
}

TEST_P(NarrowProducts, AHugeValueWithNoWeightCostsTheOthersNothing) {
    for_each_kernel(64, [&](Problem& problem) {
        fill(problem.op.v, [values = noise(7, 1e-2F)](int64_t, int64_t key, int64_t, int64_t i) {
            return key == 20 ? 60'000.0F : values(0, key, 0, i);
        });
        problem.op.mask = problem.store.make(
            Format::f32, {1, 99},
            [](int64_t, int64_t, int64_t, int64_t key) { return key == 20 ? -60.0F : 0.0F; });
        EXPECT_TRUE(runs_accurately(problem.op));
    });
}

// One block of each row is 30,000 times as large as the other, which alone decides the result.
TEST_P(NarrowProducts, AFaintBlockKeepsItsPrecision) {
    const auto with_first_block = [](float factor) -> Filler {
        return [=, values = noise(5, 1.0F)](int64_t batch, int64_t row, int64_t head, int64_t i) {
            return values(batch, row, head, i) * (i < kQuantBlock ? factor : 1);
        };
    };
    for (const auto& tensors : {std::pair{&Attention::q, &Attention::k}, {&Attention::k, &Attention::q}}) {
        for_each_kernel(64, [&](Problem& problem) {
            fill(problem.op.*tensors.first, with_first_block(3e4F));
            fill(problem.op.*tensors.second, with_first_block(0));
            EXPECT_TRUE(runs_accurately(problem.op));
        });
    }
    for_each_kernel(64, [&](Problem& problem) {
        fill(problem.op.v, with_first_block(0));
        run(problem.op);
        const float without_outliers = problem.out(0, 0, 40);
        fill(problem.op.v, with_first_block(3e4F));
        run(problem.op);
        EXPECT_NEAR(problem.out(0, 0, 40), without_outliers, 1e-3);
    });
}

TEST_P(NarrowProducts, AFaintBlockLeavesABatchInvariantCallItsBits) {
    Problem problem({.keys = 64, .heads = 8, .kv_heads = 8, .k = Format::q8_0});
    problem.op.lse.reset();
    problem.op.batch_invariant = true;
    fill(problem.op.v, [values = noise(5, 1.0F)](int64_t batch, int64_t key, int64_t head, int64_t i) {
        return values(batch, key, head, i) * (head == 0 && i < kQuantBlock ? 1e-3F : 1);
    });
    run(problem.op, 1);
    const float alone = problem.out(0, 7);
    run(problem.op, 8);
    EXPECT_EQ(problem.out(0, 7), alone);
}

TEST_P(NarrowProducts, QueriesAndCachesOfAnyScale) {
    for (const float scale : {0.0F, 1e-42F, 1e-20F, 1e30F}) {
        for_each_kernel(64, [&](Problem& problem) {
            fill(problem.op.q, noise(3, scale));
            if (scale == 0) fill(problem.op.v, constant(0));
            EXPECT_TRUE(runs_accurately(problem.op)) << scale;
        });
    }
}

TEST_P(NarrowProducts, ATinyQueryWithAHugeScale) {
    for_each_kernel(64, [&](Problem& problem) {
        fill(problem.op.q, noise(3, 1e-35F));
        problem.op.scale = 1e34F;
        EXPECT_TRUE(runs_accurately(problem.op));
    });
}

TEST_P(NarrowProducts, NanThatARowSeesIsNotSwallowed) {
    for (const auto tensor : {&Attention::q, &Attention::k, &Attention::v}) {
        for_each_kernel(64, [&](Problem& problem) {
            const Tensor& spoiled = problem.op.*tensor;
            // A NaN as a float32, and as a block's scale.
            std::fill_n(spoiled.row(0, spoiled.shape[1] - 1, 0), 4, std::byte{0xff});
            run(problem.op);
            EXPECT_TRUE(std::isnan(problem.out(0)));
        });
    }
}

TEST_P(NarrowProducts, Bfloat16InThePrefillKernel) {
    for (const int64_t size : {8, 80, 128}) {
        Problem problem(
            {.queries = 70, .keys = 131, .heads = 3, .key_size = size, .k = Format::bf16, .q = Format::bf16});
        problem.op.rules = {.causal = true, .window_left = 50};
        problem.op.scale = 3;  // a query that was rounded after scaling would show in the log-sum-exp
        EXPECT_EQ(run(problem.op).rows_redone, 0);
        EXPECT_TRUE(matches_reference(problem.op)) << size;
    }
}

TILEWISE_TEST_ON(fast_backends(), NarrowProducts);

}  // namespace
}  // namespace tilewise::test
