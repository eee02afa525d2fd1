// The limits of docs/limits.md. Each test runs in a new process that is short of memory and time.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "core/limits.h"
#include "core/threads.h"
#include "every_call.h"
#include "support/sanitized.h"

namespace tilewise::test {
namespace {

class Limits : public testing::Test {
protected:
    void SetUp() override {
        if (kIsSanitized) GTEST_SKIP() << "a sanitizer aborts when it runs out of addresses";
        GTEST_FLAG_SET(death_test_style, "threadsafe");
    }

    static void under_caps(const std::function<void()>& body) {
        EXPECT_EXIT(cap_and_run(body), testing::ExitedWithCode(0), "");
    }

    // One zero, seen everywhere.
    const tilewise_tensor* broadcast(tilewise_type type, std::initializer_list<int64_t> shape) {
        tilewise_tensor& tensor = tensors_.emplace_back(
            tilewise_tensor{sizeof tensor, &zero_, type, static_cast<int32_t>(shape.size())});
        std::ranges::copy(shape, tensor.shape);
        tensor.allows_zero_strides = 1;
        return &tensor;
    }

    tilewise_status check_attention(int64_t batch, int64_t queries, int64_t heads, int64_t size,
                                    int64_t keys = 1) {
        const tilewise_tensor* q = broadcast(TILEWISE_F32, {batch, queries, heads, size});
        const tilewise_tensor* k = broadcast(TILEWISE_F32, {batch, keys, 1, size});
        const tilewise_attention_desc desc{sizeof desc, q, k, k, q};
        return tilewise_attention_check(context_.handle(), &desc);
    }

    static void expect_refusal(tilewise_status status, const char* name, int64_t limit) {
        EXPECT_EQ(status, TILEWISE_INVALID_ARGUMENT);
        EXPECT_THAT(tilewise_last_error(), testing::StartsWith(name));
        EXPECT_THAT(tilewise_last_error(), testing::HasSubstr(std::to_string(limit)));
    }

    Context context_;

private:
    [[noreturn]] static void cap_and_run(const std::function<void()>& body) {
        rlim_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        const rlim_t bytes = pages * sysconf(_SC_PAGESIZE) + (256 << 20);
        const rlimit memory{bytes, bytes};
        const rlimit seconds{10, 10};
        EXPECT_EQ(setrlimit(RLIMIT_AS, &memory), 0);
        EXPECT_EQ(setrlimit(RLIMIT_CPU, &seconds), 0);
        body();
        // GoogleTest shows only what such a process writes here.
        const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
        for (int part = 0; part < result.total_part_count(); ++part)
            std::cerr << result.GetTestPartResult(part);
        _exit(HasFailure() ? 1 : 0);
    }

    int64_t zero_ = 0;
    std::deque<tilewise_tensor> tensors_;
};

TEST_F(Limits, AttentionIsTakenUpToEachAndRefusedPastIt) {
    under_caps([&] {
        const auto holds = [](const char* name, int64_t limit, auto check) {
            EXPECT_EQ(check(limit), TILEWISE_OK) << tilewise_last_error();
            expect_refusal(check(limit + 1), name, limit);
        };
        holds("q:", kMaxSequences, [&](int64_t count) { return check_attention(count, 1, 1, 1); });
        holds("q:", kMaxTokens, [&](int64_t count) { return check_attention(1, count, 1, 1); });
        holds("q:", kMaxHeads, [&](int64_t count) { return check_attention(1, 1, count, 1); });
        holds("q:", kMaxHeadSize, [&](int64_t count) { return check_attention(1, 1, 1, count); });
        holds("k:", kMaxLength, [&](int64_t count) { return check_attention(1, 1, 1, 1, count); });
        holds("query_sequences:", kMaxSequences, [&](int64_t count) {
            const tilewise_sequences packed{sizeof packed, broadcast(TILEWISE_I32, {count + 1})};
            const tilewise_tensor* cell = broadcast(TILEWISE_F32, {1, 1, 1, 1});
            const tilewise_attention_desc desc{.struct_size = sizeof desc,
                                               .q = cell,
                                               .k = cell,
                                               .v = cell,
                                               .out = cell,
                                               .query_sequences = &packed,
                                               .key_sequences = &packed};
            return tilewise_attention_check(context_.handle(), &desc);
        });
        EXPECT_EQ(check_attention(1, kMaxRows / 128, 128, 1), TILEWISE_OK);
        expect_refusal(check_attention(1, kMaxRows / 128 + 1, 128, 1), "q:", kMaxRows);
    });
}

// Checking each of these indices would take centuries.
TEST_F(Limits, TooManyIndicesAreRefusedUnread) {
    under_caps([&] {
        const tilewise_tensor* indices = broadcast(TILEWISE_I32, {kMaxLength, kMaxLength});
        const tilewise_append_desc append{.struct_size = sizeof append,
                                          .k = broadcast(TILEWISE_F32, {kMaxLength, kMaxLength, 1, 1}),
                                          .k_cache = broadcast(TILEWISE_F32, {1, 1, 1, 1}),
                                          .slot_mapping = indices};
        expect_refusal(tilewise_append(context_.handle(), &append), "k:", kMaxTokens);

        const tilewise_matmul_desc product{sizeof product, broadcast(TILEWISE_F32, {1, 1, 1}),
                                           broadcast(TILEWISE_F32, {kMaxTokens, 1, 1}),
                                           broadcast(TILEWISE_F32, {kMaxTokens, kMaxLength, 1}),
                                           broadcast(TILEWISE_I32, {kMaxTokens, kMaxLength})};
        expect_refusal(tilewise_matmul(context_.handle(), &product), "experts:", kMaxTokens);
    });
}

TEST_F(Limits, OfTheOtherCalls) {
    under_caps([&] {
        const tilewise_tensor* tokens = broadcast(TILEWISE_F32, {kMaxTokens + 1, 1});
        const tilewise_matmul_desc product{sizeof product, broadcast(TILEWISE_F32, {1, 1}), tokens, tokens};
        expect_refusal(tilewise_matmul(context_.handle(), &product), "x:", kMaxTokens);
        const tilewise_merge_desc merge{sizeof merge, kMaxMergedParts + 1};
        expect_refusal(tilewise_merge(context_.handle(), &merge), "parts:", kMaxMergedParts);
        expect_refusal(tilewise_context_set_threads(context_.handle(), kMaxThreads + 1),
                       "threads:", kMaxThreads);
    });
}

TEST_F(Limits, OfAGraph) {
    under_caps([&] {
        OpGraph graph(context_);
        const tilewise_tensor* value = broadcast(TILEWISE_F32, {1});
        const tilewise_add_desc add{sizeof add, value, value, value};
        for (int64_t op = 0; op < kMaxGraphOps; ++op) graph.temporary(TILEWISE_F32, {1});
        tilewise_tensor temporary = *value;
        expect_refusal(tilewise_graph_temporary(graph.handle(), &temporary), "graph:", kMaxGraphOps);
        for (int64_t op = 0; op < kMaxGraphOps; ++op) graph.add(add);
        expect_refusal(tilewise_graph_add(graph.handle(), &add), "graph:", kMaxGraphOps);
    });
}

TEST_F(Limits, WhatDoesNotFitInMemoryIsAStatusAndTheContextLivesOn) {
    under_caps([&] {
        context_.set_threads(2);
        tilewise_buffer* buffer = nullptr;
        EXPECT_EQ(tilewise_buffer_create(context_.handle(), TILEWISE_DEVICE_CPU, kLargestBuffer, &buffer),
                  TILEWISE_OUT_OF_MEMORY);

        const tilewise_tensor* tokens = broadcast(TILEWISE_F32, {1, kMaxTokens, 1, 1});
        const tilewise_attention_desc desc{sizeof desc, tokens, tokens, tokens, tokens};
        tilewise_plan* plan = nullptr;
        EXPECT_EQ(tilewise_plan_create(context_.handle(), &desc, 0, &plan), TILEWISE_OUT_OF_MEMORY);

        EveryCall calls;
        calls.run(context_.handle());
        EXPECT_TRUE(calls.memory() == EveryCall::undisturbed(2));
    });
}

TEST_F(Limits, ThreadsThatCannotStartLeaveTheWorkToTheCaller) {
    under_caps([&] {
        context_.set_threads(kMaxThreads);
        tilewise_context_set_parallel_for(context_.handle(), Threads::run_backwards, nullptr);
        EveryCall calls;
        calls.run(context_.handle());
        EXPECT_TRUE(EveryCall::undisturbed(kMaxThreads) == calls.memory());
    });
}

}  // namespace
}  // namespace tilewise::test
