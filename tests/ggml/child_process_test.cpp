#include "common/child_process.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace tilewise::ggml {
namespace {

using std::chrono::seconds;

TEST(ChildProcess, AnswersEvenIfTheHostIgnoresItsChildren) {
    const auto earlier = std::signal(SIGCHLD, SIG_IGN);
    EXPECT_EQ(run_in_child([](int output) { dprintf(output, "fine"); }, seconds(20)), "fine");
    std::signal(SIGCHLD, earlier);
}

TEST(ChildProcess, ContainsACrashAnExceptionAndAHang) {
    EXPECT_EQ(run_in_child([](int) { std::raise(SIGSEGV); }, seconds(20)), "");
    EXPECT_EQ(run_in_child([](int) { throw std::runtime_error("thrown"); }, seconds(20)), "");
    EXPECT_EQ(run_in_child([](int) { pause(); }, seconds(1)), "");
}

}  // namespace
}  // namespace tilewise::ggml
