// Numbers and sizes at the edges of what is promised.
#include <cfloat>
#include <cmath>

#include "support/backends.h"
#include "support/problem.h"

namespace tilewise::test {
namespace {

using Extremes = BackendTest;

TEST_P(Extremes, ScoresNearTheLargestFloat) {
    for (const int64_t heads : {1, 48}) {
        for (const float sign : {1.0F, -1.0F}) {
            Problem problem = Problem::ramp({.keys = 200, .heads = heads, .k = Format::f32});
            fill(problem.op.q, constant(1e19F));
            // The scores are sign * 3.2e38, but key 150's is sign * 2.4e38.
            fill(problem.op.k, by_key([&](int64_t key) { return sign * (key == 150 ? 3e18F : 4e18F); }));
            run(problem.op);
            EXPECT_NEAR(problem.out(0), sign < 0 ? 150 : (19900.0F - 150) / 199, 1e-3);
            EXPECT_NEAR(problem.lse(0) / (sign < 0 ? -2.4e38F : 3.2e38F), 1, 1e-5);
        }
    }
}

TEST_P(Extremes, ScoresThatFitAlthoughTheirTermsDoNot) {
    for (const int64_t heads : {1, 48}) {
        for (const float sign : {1.0F, -1.0F}) {
            Problem problem = Problem::ramp({.keys = 3, .heads = heads, .k = Format::f32});
            fill(problem.op.q, constant(0x1p100F));
            fill(problem.op.k, [&](int64_t, int64_t key, int64_t, int64_t i) {
                return key == 2 ? sign * (i < 32 ? 0x1p100F : -0x1p100F) : 0.0F;
            });
            run(problem.op);
            EXPECT_FLOAT_EQ(problem.out(0), 1) << heads << " heads, sign " << sign;
        }
    }
}

TEST_P(Extremes, ValuesWhoseSumOverflows) {
    for (const int64_t heads : {1, 48}) {
        Problem problem = Problem::ramp({.keys = 100, .heads = heads, .k = Format::f32});
        fill(problem.op.v, constant(FLT_MAX / 2));
        run(problem.op);
        EXPECT_FLOAT_EQ(problem.out(0), FLT_MAX / 2);
    }
}

TEST_P(Extremes, NanThatARowSeesIsNotSwallowed) {
    for (const int64_t heads : {1, 48}) {
        for (const bool in_keys : {true, false}) {
            Problem problem({.queries = 2, .keys = 100, .heads = heads});
            fill(in_keys ? problem.op.k : problem.op.v,
                 by_key([](int64_t key) { return key == 99 ? NAN : 1.0F; }));
            problem.op.rules.causal = true;
            problem.op.softcap = 30;
            run(problem.op);
            EXPECT_TRUE(std::isfinite(problem.out(0)));
            EXPECT_TRUE(std::isnan(problem.out(1)));
        }
    }
}

TEST_P(Extremes, LowestMaskValuesHideKeysUnlessTheyFillTheRow) {
    for (const auto& lowest :
         {std::pair{Format::f32, -FLT_MAX}, {Format::f16, -65504.0F}, {Format::bf16, -0x1.fep127F}}) {
        for (const int64_t heads : {1, 48}) {
            SCOPED_TRACE(testing::Message() << info(lowest.first).name << ", " << heads << " heads");
            Problem problem = Problem::ramp({.queries = 2, .keys = 512, .heads = heads});
            const auto set_mask = [&](int64_t second_tokens_keys) {
                problem.op.mask = problem.store.make(
                    lowest.first, {2, 512}, [&](int64_t, int64_t, int64_t token, int64_t key) {
                        return key < (token == 0 ? 11 : second_tokens_keys) ? 0 : lowest.second;
                    });
            };
            set_mask(0);
            run(problem.op);
            EXPECT_NEAR(problem.out(0), 5, 1e-3);
            EXPECT_NEAR(problem.out(1), 255.5, 0.1);

            set_mask(21);
            fill(problem.op.v, by_key([](int64_t key) { return key < 21 ? static_cast<float>(key) : NAN; }));
            EXPECT_GT(run(problem.op).blocks.empty, 0);
            EXPECT_NEAR(problem.out(0), 5, 1e-3);
            EXPECT_NEAR(problem.out(1), 10, 1e-3);
        }
    }
}

TEST_P(Extremes, AnInfiniteValueSpoilsOnlyItsOwnColumn) {
    if (is_on_gpu()) GTEST_SKIP() << "only the CPU redoes rows";
    for (const auto& [heads, format] :
         {std::pair{1, Format::f32}, {48, Format::f32}, {1, Format::f16}, {48, Format::f16}}) {
        Problem problem = Problem::ramp({.queries = 40, .keys = 300, .heads = heads, .k = format});
        problem.op.rules.causal = true;
        fill(problem.op.v, [](int64_t, int64_t key, int64_t, int64_t i) {
            return key == 270 && i == 3 ? kInfinity : static_cast<float>(key);
        });
        run(problem.op);
        for (int64_t token = 0; token < 40; ++token) {
            const float mean = static_cast<float>(260 + token) / 2;
            EXPECT_NEAR(problem.out(token, heads - 1, 4), mean, 1e-3);
            EXPECT_FLOAT_EQ(problem.out(token, heads - 1, 3), token < 10 ? mean : kInfinity);
        }
    }
}

TEST_P(Extremes, AnInfinityInFloat16ValuesCostsNoSecondPass) {
    if (is_on_gpu()) GTEST_SKIP() << "only the CPU redoes rows";
    for (const int64_t heads : {1, 48}) {
        const Problem problem = Problem::ramp({.keys = 128, .heads = heads});
        fill(problem.op.v,
             [](int64_t, int64_t key, int64_t, int64_t i) { return key + i == 0 ? kInfinity : 1.0F; });
        EXPECT_EQ(run(problem.op).rows_redone, 0);
        EXPECT_FALSE(std::isfinite(problem.out(0)));
        EXPECT_FLOAT_EQ(problem.out(0, 0, 1), 1);
    }
}

TEST_P(Extremes, SinksFarFromTheScores) {
    for (const float sink : {-kInfinity, -1e30F, 1e30F}) {
        Problem problem({.keys = 100, .heads = 2});
        problem.op.sinks = problem.store.make(Format::f32, {2}, constant(sink));
        run(problem.op);
        EXPECT_TRUE(matches_reference(problem.op)) << sink;
    }
}

TEST_P(Extremes, EmptyAxes) {
    for (const Sizes& sizes :
         {Sizes{.queries = 0}, Sizes{.keys = 0}, Sizes{.heads = 0}, Sizes{.heads = 0, .kv_heads = 0},
          Sizes{.batches = 0}, Sizes{.queries = 90, .keys = 0}}) {
        Problem problem(sizes);
        problem.set_mask([](int64_t, int64_t) { return true; });
        run(problem.op);
        EXPECT_TRUE(matches_reference(problem.op));
    }
}

TEST_P(Extremes, LargestHeadSizeAndAGroupTallerThanATile) {
    for (const Sizes& sizes :
         {Sizes{.queries = 30, .keys = 70, .heads = 2, .key_size = kMaxHeadSize},
          Sizes{.queries = 2, .keys = 70, .heads = 2002, .kv_heads = 2, .key_size = 16}}) {
        Problem problem(sizes);
        problem.op.rules.causal = true;
        EXPECT_EQ(run(problem.op).rows_redone, 0);
        EXPECT_TRUE(matches_reference(problem.op));
    }
}

TEST_P(Extremes, Float32StaysAccurateOverALongContext) {
    for (const int64_t heads : {2, 48}) {
        const Problem problem({.keys = 160'000, .heads = heads, .key_size = 16, .k = Format::f32});
        run(problem.op, 1);
        EXPECT_TRUE(matches_reference(problem.op));
        // Equal terms all round the same way.
        fill(problem.op.q, constant(0));
        fill(problem.op.v, constant(1.1F));
        run(problem.op, 1);
        EXPECT_NEAR(problem.out(0), 1.1F, 1e-5);
    }
}

// The promise allows a coarse cache a larger error, which would hide a decoder that is slightly wrong.
TEST_P(Extremes, EveryFormatDecodesExactly) {
    for (const Format format : decoded(kCacheFormats)) {
        for (const int64_t heads : {1, 2, 3, 4, 5, 6, 7, 8, 13, 48}) {
            Problem problem({.keys = 77,
                             .heads = 2 * heads,
                             .kv_heads = 2,
                             .key_size = 96,
                             .value_size = 160,
                             .k = format});
            run(problem.op);
            for (Tensor* cache : {&problem.op.k, &problem.op.v}) {
                const Tensor coded = *cache;
                std::vector<float> row(coded.shape[3]);
                *cache = problem.store.make(Format::f32, {coded.shape.begin(), coded.shape.end()},
                                            [&](int64_t batch, int64_t key, int64_t head, int64_t i) {
                                                if (i == 0)
                                                    coded.read_row(coded.row(batch, key, head), row.data());
                                                return row[i];
                                            });
            }
            EXPECT_TRUE(matches_reference(problem.op)) << info(format).name << ", group of " << heads;
        }
    }
}

TILEWISE_TEST_ON(fast_backends(), Extremes);

}  // namespace
}  // namespace tilewise::test
