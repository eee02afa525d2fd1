// Calls from several threads at once, and from a forked child. `make test-races` runs these under
// ThreadSanitizer.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "core/threads.h"
#include "every_call.h"

namespace tilewise::test {
namespace {

constexpr int kTeam = 3;

template <class Body>
void at_once(int count, Body body) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int index = 0; index < count; ++index) threads.emplace_back(body, index);
}

void thread_for_each_task(void* /*pool*/, int32_t count, void (*task)(void*, int32_t), void* data) {
    at_once(count, [&](int index) { task(data, index); });
}

bool computes(Context& context, const std::vector<std::string>& expected) {
    EveryCall calls;
    calls.run(context.handle());
    return calls.memory() == expected;
}

TEST(Concurrency, EachThreadMayHaveAContext) {
    const auto expected = EveryCall::undisturbed(kTeam);
    at_once(4, [&](int index) {
        Context context;
        context.set_threads(kTeam);
        if (index % 2 == 1)
            tilewise_context_set_parallel_for(context.handle(), thread_for_each_task, nullptr);
        EXPECT_TRUE(computes(context, expected));
    });
}

TEST(Concurrency, ThreadsMayShareAContextAndChangeItsSettings) {
    const auto expected = EveryCall::undisturbed(kTeam);
    Context context;
    context.set_threads(kTeam);
    at_once(4, [&](int index) {
        context.set_batch_hint(index);
        context.set(TILEWISE_SETTING_STATS, "");
        EXPECT_TRUE(computes(context, expected));
    });
}

TEST(Concurrency, EachThreadHasItsOwnLastError) {
    Context context;
    at_once(4, [&](int index) {
        for (int turn = 0; turn < 1000; ++turn) {
            tilewise_context_set_threads(context.handle(), -1 - index);
            ASSERT_THAT(tilewise_last_error(), testing::EndsWith(std::to_string(-1 - index)));
        }
    });
}

template <class Body>
bool holds_in_a_child(Body body) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(120);
        _exit(body() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
}

TEST(Forking, AfterTheFirstCallBothProcessesGoOn) {
    const auto expected = EveryCall::undisturbed(kTeam);
    Context context;
    context.set_threads(kTeam);
    ASSERT_TRUE(computes(context, expected));
    EXPECT_TRUE(holds_in_a_child(
        [&] { return computes(context, expected) && EveryCall::undisturbed(kTeam) == expected; }));
    EXPECT_TRUE(computes(context, expected));
}

TEST(Forking, AChildAndItsOwnChildKeepTheirThreads) {
    const auto uses_a_team = [] {
        std::mutex mutex;
        std::set<std::thread::id> seen;
        Threads(kTeam).parallel_for(kTeam, [&](int) {
            const std::lock_guard lock(mutex);
            seen.insert(std::this_thread::get_id());
        });
        return seen.size() == kTeam;
    };
    ASSERT_TRUE(uses_a_team());
    EXPECT_TRUE(holds_in_a_child([&] { return uses_a_team() && holds_in_a_child(uses_a_team); }));
}

TEST(Forking, AfterOnlyTheHostUsedOpenMp) {
    Context context;
    context.set_threads(kTeam);
    tilewise_context_set_parallel_for(context.handle(), thread_for_each_task, nullptr);
    EveryCall calls;
    calls.run(context.handle());
    std::atomic<int> team = 0;
#pragma omp parallel num_threads(2)
    ++team;
    ASSERT_EQ(team, 2);
    EXPECT_TRUE(holds_in_a_child([&] { return EveryCall::undisturbed(kTeam) == calls.memory(); }));
}

}  // namespace
}  // namespace tilewise::test
