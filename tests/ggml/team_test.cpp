#include "common/team.h"

#include <gtest/gtest.h>

#include <thread>

namespace tilewise::ggml {
namespace {

TEST(Team, RunsEachTaskOnceWhileHelpersComeAndGo) {
    constexpr int kJobs = 300;
    Team team;
    std::vector<std::jthread> helpers;
    helpers.reserve(3);
    for (int helper = 0; helper < 3; ++helper) {
        helpers.emplace_back([&] {
            for (int job = 1; job <= kJobs; ++job) team.help_with(job);
        });
    }
    Threads threads(4);
    threads.set_runner(Team::parallel_for, &team);
    for (int job = 1; job <= kJobs; ++job) {
        for (const int tasks : {2, job % 17, 5}) {
            std::vector<int> runs(tasks);
            threads.parallel_for(tasks, [&](int task) { ++runs[task]; });
            EXPECT_EQ(runs, std::vector<int>(tasks, 1));
        }
        team.finish(job);
    }
}

TEST(Team, AHelperTakesATaskWhileTheLeaderIsBusy) {
    Team team;
    const std::jthread helper([&] { team.help_with(1); });
    Threads threads(2);
    threads.set_runner(Team::parallel_for, &team);
    std::atomic<int> started = 0;
    std::array<std::thread::id, 2> runners;
    threads.parallel_for(2, [&](int task) {
        runners[task] = std::this_thread::get_id();
        for (++started; started < 2;) std::this_thread::yield();
    });
    team.finish(1);
    EXPECT_NE(runners[0], runners[1]);
}

}  // namespace
}  // namespace tilewise::ggml
