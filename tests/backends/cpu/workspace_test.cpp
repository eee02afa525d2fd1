#include "backends/cpu/cpu_backend.h"
#include "support/allocations.h"
#include "support/problem.h"

namespace tilewise::test {
namespace {

struct Footprint {
    int64_t workspace;
    int64_t mask_map;
};

Footprint footprint(int64_t queries, int64_t keys, Format cache) {
    Problem problem({.queries = queries, .keys = keys, .heads = 2, .key_size = 32, .k = cache});
    problem.set_mask([&](int64_t token, int64_t key) { return key <= keys - queries + token; });
    cpu::CpuPlan plan(cpu::best_kernels());
    plan.make(problem.op, {Threads(2), {}});
    return {plan.workspace_bytes(), plan.map().bytes()};
}

TEST(Workspace, DoesNotGrowWithQueriesTimesKeys) {
    const Footprint large = footprint(2048, 4096, Format::f16);
    // Splits may add a tile's partial results for each worker.
    EXPECT_LE(large.workspace, 2 * footprint(512, 512, Format::f16).workspace);
    EXPECT_LE(large.mask_map, 2048 * 4096 / 6);
}

TEST(Workspace, NeverHoldsACopyOfTheCache) {
    for (const Format format : {Format::f16, Format::q8_0, Format::iq4_nl}) {
        const int64_t short_context = footprint(1, 2048, format).workspace;
        EXPECT_LE(footprint(1, 131'072, format).workspace, short_context + 32'768) << info(format).name;
    }
}

TEST(Workspace, APaddingMaskWithAWindowIsMarkedInLinearMemory) {
    const auto marks = [](int64_t tokens) {
        Problem problem({.queries = tokens, .keys = tokens, .key_size = 8});
        problem.op.mask = problem.store.make(Format::f16, {1, tokens}, constant(0));
        problem.op.rules = {.causal = true, .window_left = 128};
        cpu::CpuPlan plan(cpu::best_kernels());
        plan.make(problem.op, {});
        return plan.plan().marks.size();
    };
    EXPECT_LE(marks(40'960), 12 * marks(4096));
}

TEST(Workspace, IsGivenBackOnceTheCallsHaveBecomeSmall) {
    constexpr int64_t kTokens = 2400;
    constexpr int64_t kInputs = 4096;
    TensorStore store;
    Matmul large{store.make(Format::f32, {1, kInputs}, constant(1)),
                 store.make(Format::f32, {1, kInputs}, constant(1)),
                 store.make(Format::f32, {kTokens, 1}, constant(0))};
    large.x.shape[2] = kTokens;
    const Problem small({.keys = 4});
    cpu::CpuBackend backend;
    const auto allocates_again_after = [&](int small_calls) {
        run_one(backend, &small.op);
        run_one(backend, &large, {Threads(1)});
        for (int call = 0; call < small_calls; ++call) run_one(backend, &small.op);
        const int64_t before = allocations();
        run_one(backend, &large, {Threads(1)});
        return allocations() > before;
    };
    EXPECT_FALSE(allocates_again_after(10));
    EXPECT_TRUE(allocates_again_after(100));
}

TEST(Workspace, RulesNeedNoMaskMap) {
    Problem problem({.queries = 512, .keys = 2048, .key_size = 16});
    problem.op.rules.causal = true;
    cpu::CpuPlan plan(cpu::best_kernels());
    plan.make(problem.op, {});
    EXPECT_GT(plan.plan().blocks.full, 0);
    EXPECT_EQ(plan.map().bytes(), 0);
}

}  // namespace
}  // namespace tilewise::test
