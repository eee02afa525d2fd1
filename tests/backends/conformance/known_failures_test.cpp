// Faults that published attention kernels have had, with values worked out by hand. The reference runs them
// too.
#include <cfloat>
#include <cmath>

#include "support/backends.h"
#include "support/batch.h"

namespace tilewise::test {
namespace {

constexpr float kClose = 1e-4F;

// One head reaches the decode kernel with few tokens, and a large group the prefill kernel.
constexpr std::array<int64_t, 2> kGroups{1, 48};

Filler listed(std::vector<float> values) {
    return by_key([values = std::move(values)](int64_t key) { return values[key]; });
}

class KnownFailures : public BackendTest {
protected:
    // Runs the problem that `make` gives for each group size, and expects a value for each token in every
    // lane.
    void expect_outputs(const std::function<Problem(int64_t heads)>& make,
                        const std::vector<float>& expected) {
        for (const int64_t heads : kGroups) {
            for (const int threads : {1, 2, 8}) {
                const Problem problem = make(heads);
                run(problem.op, threads);
                for (const RowIndex at : problem.op.all_rows()) {
                    const float value = expected[std::min<size_t>(at.token, expected.size() - 1)];
                    for (const int64_t lane : {int64_t{0}, problem.op.value_size() - 1}) {
                        ASSERT_NEAR(problem.out(at.token, at.head, lane), value, kClose * std::abs(value))
                            << heads << " heads, " << threads << " threads, token " << at.token;
                    }
                }
            }
        }
    }
};

// pytorch/pytorch#103963
TEST_P(KnownFailures, FullyMaskedRowGivesZeroAndMinusInfinity) {
    for (const int64_t heads : kGroups) {
        Problem problem = Problem::ramp({.queries = 2, .keys = 2, .heads = heads});
        fill(problem.op.v, listed({3, 5}));
        problem.set_mask([](int64_t token, int64_t key) { return token == 0 && key == 0; });
        run(problem.op);
        EXPECT_EQ(problem.out(0), 3);
        EXPECT_EQ(problem.out(1), 0);
        EXPECT_EQ(problem.lse(0), 0);
        EXPECT_EQ(problem.lse(1), -kInfinity);
    }
}

// ggml-org/llama.cpp#12776
TEST_P(KnownFailures, RowWhoseFirstBlocksAreMasked) {
    expect_outputs(
        [](int64_t heads) {
            Problem problem = Problem::ramp({.queries = 2, .keys = 1001, .heads = heads});
            problem.set_mask([](int64_t token, int64_t key) { return token == 0 || key >= 70; });
            return problem;
        },
        {500, 535});
}

// flashinfer-ai/flashinfer#4051. Without marking, splits are made of keys that nobody sees.
TEST_P(KnownFailures, EmptySplitsMergeToAnEmptyRow) {
    Problem problem({.keys = 8192, .heads = 4});
    problem.set_mask([](int64_t, int64_t) { return false; });
    run(problem.op, 8, {.block_mask = false});
    EXPECT_EQ(problem.out(0), 0);
    EXPECT_EQ(problem.lse(0), -kInfinity);
}

// pytorch/pytorch#109517
TEST_P(KnownFailures, ARowOfOnlyLowestMaskValuesHidesNothing) {
    for (const auto& lowest : {std::pair{Format::f16, -65504.0F}, std::pair{Format::f32, -FLT_MAX}}) {
        expect_outputs(
            [&](int64_t heads) {
                Problem problem({.keys = 2, .heads = heads});
                fill(problem.op.q, constant(2));
                fill(problem.op.k, constant(-2));
                fill(problem.op.v, listed({1, 3}));
                problem.op.mask = problem.store.make(lowest.first, {1, 2}, constant(lowest.second));
                return problem;
            },
            {2});
    }
}

// Dao-AILab/flash-attention#2374
TEST_P(KnownFailures, NanInUnusedCells) {
    expect_outputs(
        [](int64_t heads) {
            Problem problem({.keys = 16, .heads = heads});
            for (const Tensor& cache : {problem.op.k, problem.op.v}) {
                fill(cache, by_key([](int64_t key) { return key < 13 ? 0.5F : NAN; }));
            }
            problem.set_mask([](int64_t, int64_t key) { return key < 13; });
            return problem;
        },
        {0.5F});
}

// pytorch/pytorch#101967. The second token sees the cell, so it cannot simply be skipped.
TEST_P(KnownFailures, MaskedCellInsideALiveTile) {
    for (const int64_t heads : kGroups) {
        for (const float poison : {NAN, kInfinity, 60000.0F}) {
            Problem problem = Problem::ramp({.queries = 2, .keys = 3, .heads = heads});
            fill(problem.op.k, listed({0, poison, 0}));
            fill(problem.op.v, listed({1, poison, 3}));
            problem.set_mask([](int64_t token, int64_t key) { return token == 1 || key != 1; });
            run(problem.op);
            EXPECT_EQ(problem.out(0), 2);
            EXPECT_EQ(std::isfinite(problem.out(1)), std::isfinite(poison));
        }
    }
}

// ggml-org/llama.cpp#17746 and #28124
TEST_P(KnownFailures, SumsDoNotOverflowOrStall) {
    for (const auto& sum : {std::pair<int64_t, float>{1024, 1000}, std::pair<int64_t, float>{4096, 1}}) {
        expect_outputs(
            [&](int64_t heads) {
                Problem problem = Problem::ramp({.keys = sum.first, .heads = heads});
                fill(problem.op.v, constant(sum.second));
                return problem;
            },
            {sum.second});
    }
}

// ggml-org/llama.cpp#17558
TEST_P(KnownFailures, ProductsDoNotOverflow) {
    expect_outputs(
        [](int64_t heads) {
            Problem problem({.keys = 2, .heads = heads});
            fill(problem.op.q, constant(300));
            fill(problem.op.k, listed({300, 0}));
            fill(problem.op.v, listed({1, 2}));
            return problem;
        },
        {1});
}

// ROCm/rocm-libraries#12227
TEST_P(KnownFailures, SinkCountsOnce) {
    for (const int64_t seen : {3, 0, 4095}) {
        for (const float softcap : {0.0F, 5.0F}) {
            expect_outputs(
                [&](int64_t heads) {
                    Problem problem = Problem::ramp({.keys = 4096, .heads = heads});
                    fill(problem.op.v, constant(1));
                    problem.set_mask([&](int64_t, int64_t key) { return key >= 4096 - seen; });
                    problem.op.sinks = problem.store.make(Format::f32, {heads}, constant(0));
                    problem.op.softcap = softcap;
                    return problem;
                },
                {static_cast<float>(seen) / static_cast<float>(seen + 1)});
        }
    }
}

// ggml-org/llama.cpp#29034
TEST_P(KnownFailures, SoftcapGivesPaddingNoWeight) {
    for (const int64_t queries : {1, 64}) {
        expect_outputs(
            [&](int64_t heads) {
                Problem problem = Problem::ramp({.queries = queries, .keys = 65, .heads = heads});
                fill(problem.op.v, constant(1));
                problem.op.softcap = 1;
                return problem;
            },
            {1});
    }
}

// pytorch/pytorch#108108
TEST_P(KnownFailures, CausalRuleIsAnchoredBottomRight) {
    expect_outputs(
        [](int64_t heads) {
            Problem problem = Problem::ramp({.queries = 2, .keys = 5, .heads = heads});
            problem.op.rules.causal = true;
            return problem;
        },
        {1.5F, 2});
    expect_outputs(
        [](int64_t heads) {
            Problem problem = Problem::ramp({.queries = 5, .keys = 2, .heads = heads});
            fill(problem.op.v, listed({1, 3}));
            problem.op.rules.causal = true;
            return problem;
        },
        {0, 0, 0, 1, 2});
}

// huggingface/transformers#39408
TEST_P(KnownFailures, WindowOfFourSeesFourKeys) {
    expect_outputs(
        [](int64_t heads) {
            Problem problem = Problem::ramp({.queries = 8, .keys = 8, .heads = heads});
            problem.op.rules = {.causal = true, .window_left = 4};
            return problem;
        },
        {0, 0.5F, 1, 1.5F, 2.5F, 3.5F, 4.5F, 5.5F});
}

// ikawrakow/ik_llama.cpp#1880
TEST_P(KnownFailures, BlocksAreNotJudgedFromOneRow) {
    std::vector<float> expected(63, 383.5F);
    expected.push_back(127.5F);
    expect_outputs(
        [](int64_t heads) {
            Problem problem = Problem::ramp({.queries = 64, .keys = 512, .heads = heads, .key_size = 16});
            problem.set_mask([](int64_t token, int64_t key) { return (token == 63) == (key < 256); });
            return problem;
        },
        expected);
}

// ikawrakow/ik_llama.cpp#2186
TEST_P(KnownFailures, CellIndexIsNotPosition) {
    expect_outputs(
        [](int64_t heads) {
            Problem problem = Problem::ramp({.keys = 1024, .heads = heads});
            problem.set_mask([](int64_t, int64_t key) { return key % 4 == 0; });
            return problem;
        },
        {510});
}

// flashinfer-ai/flashinfer#996
TEST_P(KnownFailures, GroupOfSeven) {
    Problem problem = Problem::ramp({.queries = 3, .keys = 3, .heads = 28, .kv_heads = 4});
    fill(problem.op.v,
         [](int64_t, int64_t key, int64_t group, int64_t) { return static_cast<float>(10 * group + key); });
    problem.op.rules.causal = true;
    run(problem.op);
    for (const auto [batch, token, head] : problem.op.all_rows()) {
        const int64_t group = head / 7;
        EXPECT_NEAR(problem.out(token, head), static_cast<float>(20 * group + token) / 2, kClose);
    }
}

// ggml-org/llama.cpp#20375 and #24526
TEST_P(KnownFailures, OddHeadSizesWithNanBetweenRows) {
    using Pair = std::pair<int64_t, int64_t>;
    for (const Pair& size : {Pair{72, 72}, {80, 80}, {88, 88}, {512, 512}, {192, 128}, {576, 512}, {1, 1}}) {
        for (const int64_t heads : {2, 48}) {
            Problem problem = Problem::ramp(
                {.keys = 70, .heads = heads, .key_size = size.first, .value_size = size.second});
            for (Tensor* cache : {&problem.op.k, &problem.op.v}) {
                const int64_t used = cache->shape[3];
                *cache = problem.store.make(Format::f16, {1, 70, 1, used + 24},
                                            [&](int64_t, int64_t, int64_t, int64_t i) {
                                                return i < used ? static_cast<float>(i) : NAN;
                                            });
                cache->shape[3] = used;
            }
            EXPECT_EQ(run(problem.op).rows_redone, 0);
            for (int64_t i = 0; i < size.second; ++i)
                ASSERT_FLOAT_EQ(problem.out(0, 1, i), static_cast<float>(i));
        }
    }
}

// huggingface/transformers#45323: nothing of an earlier call's lengths may be kept.
TEST_P(KnownFailures, LengthsChangeBetweenCalls) {
    for (const int64_t keys : {16, 1000, 3}) {
        expect_outputs([&](int64_t heads) { return Problem::ramp({.keys = keys, .heads = heads}); },
                       {static_cast<float>(keys - 1) / 2});
    }
}

// Hosts reuse a mask's address with new contents.
TEST_P(KnownFailures, MaskChangesInPlace) {
    Problem problem = Problem::ramp({.keys = 256});
    problem.set_mask([](int64_t, int64_t key) { return key < 128; });
    run(problem.op);
    EXPECT_FLOAT_EQ(problem.out(0), 63.5F);
    fill(*problem.op.mask,
         [](int64_t, int64_t, int64_t, int64_t key) { return key < 128 ? -kInfinity : 0.0F; });
    run(problem.op);
    EXPECT_FLOAT_EQ(problem.out(0), 191.5F);
}

// huggingface/transformers#45811
TEST_P(KnownFailures, LeftPaddingWithACausalRule) {
    expect_outputs(
        [](int64_t heads) {
            Problem problem = Problem::ramp({.queries = 4, .keys = 4, .heads = heads});
            fill(problem.op.v, listed({100, 100, 1, 3}));
            problem.op.mask = problem.store.make(
                Format::boolean, {4},
                [](int64_t, int64_t, int64_t, int64_t key) { return key < 2 ? -kInfinity : 0.0F; });
            problem.op.rules.causal = true;
            return problem;
        },
        {0, 0, 1, 2});
}

TEST_P(KnownFailures, NanInUnusedPageSlots) {
    for (const int64_t queries : {1, 70}) {
        std::vector<Problem> sequences = noise_sequences({}, {{queries, 13}});
        fill(sequences[0].op.v, constant(0.5F));
        const Batch batch(std::move(sequences), {}, {.packing = Packing::paged, .page_size = 4});
        EXPECT_EQ(run(batch.op).rows_redone, 0);
        EXPECT_FLOAT_EQ(batch.result(0).out(queries - 1), 0.5F);
    }
}

TILEWISE_TEST_ON(all_backends(), KnownFailures);

}  // namespace
}  // namespace tilewise::test
