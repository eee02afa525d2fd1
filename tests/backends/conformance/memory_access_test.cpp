// What must not be read lies on forbidden pages, so reading it ends the test with a fault.
#include "support/backends.h"
#include "support/pages.h"
#include "support/problem.h"

namespace tilewise::test {
namespace {

class MemoryAccess : public BackendTest {
protected:
    void SetUp() override {
        if (is_mirrored()) GTEST_SKIP() << "the test itself would copy what is forbidden";
    }
};

// Gives each key pages of its own, with its data at their very end, and forbids those of the unwanted keys.
std::unique_ptr<Pages> spread_keys(Tensor& cache, int64_t pages_per_key,
                                   const std::function<bool(int64_t)>& wanted) {
    const int64_t keys = cache.shape[1];
    const int64_t bytes = cache.shape[2] * cache.row_bytes();
    auto pages = std::make_unique<Pages>(keys * pages_per_key);
    for (int64_t key = 0; key < keys; ++key) {
        if (!wanted(key)) continue;
        pages->allow(key * pages_per_key);
        std::copy_n(cache.row(0, key, 0), bytes, pages->page(key * pages_per_key + 1) - bytes);
    }
    cache.data = pages->page(1) - bytes;
    cache.stride[1] = pages_per_key * Pages::size();
    return pages;
}

TEST_P(MemoryAccess, KeysThatTheMaskHidesAreNeverRead) {
    // Whole empty blocks, a hidden stretch at an unaligned place, and cells of other sequences in between.
    const auto live = [](int64_t key) { return key >= 256 && (key < 333 || key >= 590) && key % 3 != 1; };
    for (const Format format : {Format::f16, Format::q8_0, Format::q5_1}) {
        for (const int64_t queries : {1, 3, 70}) {
            Problem problem({.queries = queries, .keys = 900, .heads = 8, .kv_heads = 2, .k = format});
            problem.set_mask(
                [&](int64_t token, int64_t key) { return live(key) && key <= 900 - queries + token; });
            const auto keys = spread_keys(problem.op.k, 2, live);
            const auto values = spread_keys(problem.op.v, 2, live);
            const Report report = run(problem.op);
            EXPECT_GE(report.blocks.empty, 7);
            EXPECT_TRUE(matches_reference(problem.op));
            problem.op.lse.reset();  // which lets the CPU read quantized caches in another way
            run(problem.op);
            EXPECT_TRUE(matches_reference(problem.op));
        }
    }
}

TEST_P(MemoryAccess, AnyAxisOfAnInputMayRepeatOnePlace) {
    for (const int64_t queries : {2, 12}) {
        for (const std::string_view repeated : {"q", "k", "v", "kv"}) {
            for (const int axis : {0, 1, 2}) {
                Problem problem({.queries = queries, .keys = 150, .heads = 4, .kv_heads = 2, .batches = 2});
                Attention& op = problem.op;
                op.rules.causal = true;
                problem.set_mask([](int64_t token, int64_t key) { return (token + key) % 5 != 0; });
                for (const char name : repeated)
                    std::array{&op.q, &op.k, &op.v}[std::string_view("qkv").find(name)]->stride[axis] = 0;
                run(op);
                EXPECT_TRUE(matches_reference(op))
                    << repeated << ", axis " << axis << ", " << queries << " queries";
            }
        }
    }
}

TEST_P(MemoryAccess, KeysThatTheRulesHideAreNeverRead) {
    for (const int64_t queries : {1, 70}) {
        for (const Rules& rules : {Rules{.causal = true, .window_left = 100}, Rules{.chunk = 350}}) {
            Problem problem({.queries = queries, .keys = 900, .heads = 4, .key_size = 72});
            problem.op.rules = rules;
            const auto live = [&](int64_t key) {
                return key >= (rules.chunk > 0 ? 700 : 900 - queries - 99);
            };
            const auto keys = spread_keys(problem.op.k, 2, live);
            const auto values = spread_keys(problem.op.v, 2, live);
            EXPECT_GE(run(problem.op).blocks.empty, 10);
            EXPECT_TRUE(matches_reference(problem.op));
        }
    }
}

TEST_P(MemoryAccess, TheTrapWorks) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    Problem problem({.keys = 128});
    problem.set_mask([](int64_t, int64_t key) { return key < 64; });
    const auto keys = spread_keys(problem.op.k, 2, [](int64_t key) { return key < 64; });
    EXPECT_DEATH(run(problem.op, 1, {.block_mask = false}), "");
}

TEST_P(MemoryAccess, OffsetsPassFourGigabytes) {
    for (const int64_t heads : {1, 48}) {
        Problem problem = Problem::ramp({.keys = 70, .heads = heads});
        const auto values =
            spread_keys(problem.op.v, (int64_t{1} << 27) / Pages::size(), [](int64_t) { return true; });
        run(problem.op);
        EXPECT_FLOAT_EQ(problem.out(0), 34.5F);
    }
}

// The pool forbids the mask's pages after its first job, which is the block-mask pass. A GPU marks as it
// plans.
TEST_P(MemoryAccess, AMaskThatAddsNothingIsReadOnlyToMarkIt) {
    Problem problem({.queries = 64, .keys = 2048, .heads = 2, .key_size = 16});
    problem.set_mask([](int64_t token, int64_t key) { return key <= 1900 + token; });
    const int64_t bytes = 64 * problem.op.mask->row_bytes();
    struct Trap {
        Pages pages;
        int64_t count;
        int jobs = 0;
    } trap{Pages(ceil_div(bytes, Pages::size())), ceil_div(bytes, Pages::size())};
    trap.pages.allow(0, trap.count);
    std::copy_n(problem.op.mask->data, bytes, trap.pages.page(0));
    problem.op.mask->data = trap.pages.page(0);

    RunOptions options{Threads(2), {}};
    options.threads.set_runner(
        [](void* pool, int32_t count, Threads::Task task, void* data) {
            Threads::run_backwards(nullptr, count, task, data);
            auto* armed = static_cast<Trap*>(pool);
            armed->pages.forbid(0, armed->count);
            ++armed->jobs;
        },
        &trap);
    if (is_on_gpu()) {
        const auto plan = backend_->plan_ahead(problem.op, options_for(2));
        trap.pages.forbid(0, trap.count);
        EXPECT_GT(plan->run(problem.op, Threads(2), nullptr).blocks.full, 0);
    } else {
        EXPECT_GT(run_one(*backend_, &problem.op, options).blocks.full, 0);
        EXPECT_GE(trap.jobs, 2);
    }
    trap.pages.allow(0, trap.count);
    EXPECT_TRUE(matches_reference(problem.op));
}

TILEWISE_TEST_ON(fast_backends(), MemoryAccess);

}  // namespace
}  // namespace tilewise::test
