// The back ends that the conformance suite runs on. Tests call them directly, so none can stand in for
// another.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>

#include "backends/backend.h"

namespace tilewise::test {

struct BackendUnderTest {
    std::string name;
    std::function<std::unique_ptr<Backend>()> make;

    friend std::ostream& operator<<(std::ostream& out, const BackendUnderTest& backend) {
        return out << backend.name;
    }
};

// Every back end that this machine can run, but for the reference.
std::vector<BackendUnderTest> fast_backends();
std::vector<BackendUnderTest> all_backends();

class BackendTest : public testing::TestWithParam<BackendUnderTest> {
protected:
    // Checks the op first, as the C API does.
    Report run(const Attention& op, int threads = 2, Techniques techniques = {});

    std::unique_ptr<Backend> backend_ = GetParam().make();
};

#define TILEWISE_TEST_ON(backends, Suite) \
    INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(backends), testing::PrintToStringParamName())

// More than four threads take turns on this one.
RunOptions options_for(int threads, Techniques techniques = {});

// A pool that runs its tasks one by one, last first: any number of workers, without waking a thread.
void run_backwards(void* pool, int32_t count, Threads::Task task, void* data);

}  // namespace tilewise::test
