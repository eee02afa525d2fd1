// The back ends that the conformance suite runs on. Tests call them directly, so none can stand in for
// another.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>

#include "backends/backend.h"
#include "backends/cpu/kernel_set.h"
#include "support/random_problem.h"

namespace tilewise::test {

struct BackendUnderTest {
    std::string name;
    std::function<std::unique_ptr<Backend>()> make;

    // A GPU's tensors are either staged from the host by the back end, or mirrored whole by the test.
    enum class Memory { host, staged, mirrored } memory = Memory::host;

    Draws draws;

    friend std::ostream& operator<<(std::ostream& out, const BackendUnderTest& backend) {
        return out << backend.name;
    }
};

// The one whose variable is set: TILEWISE_TEST_VULKAN or TILEWISE_TEST_CUDA. Its tests then fail without it.
std::optional<Device> gpu_under_test();
std::vector<BackendUnderTest> gpu_backends();

// The x86 sets that the building machine lacks, compiled over SIMDe.
std::vector<const cpu::KernelSet*> emulated_kernels();

// The GPU, every instruction set that this machine has, and the emulated ones.
std::vector<BackendUnderTest> fast_backends();

// For code that all instruction sets share.
std::vector<BackendUnderTest> one_cpu_and_the_gpus();

// With the reference.
std::vector<BackendUnderTest> all_backends();

class BackendTest : public testing::TestWithParam<BackendUnderTest> {
protected:
    BackendTest();
    ~BackendTest() override;

    // Checks the op first, as the C API does.
    Report run(const Attention& op, int threads = 2, Techniques techniques = {});

    static bool is_on_gpu() { return GetParam().memory != BackendUnderTest::Memory::host; }
    static bool is_mirrored() { return GetParam().memory == BackendUnderTest::Memory::mirrored; }
    static Device device() { return is_on_gpu() ? *gpu_under_test() : Device::cpu; }

    // Those that the table of formats gives its device.
    static std::vector<Format> decoded(std::span<const Format> formats);

    std::unique_ptr<Backend> backend_ = GetParam().make();
};

#define TILEWISE_TEST_ON(backends, Suite)                 \
    GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
    INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(backends), testing::PrintToStringParamName())

// More than four threads take turns on this one.
RunOptions options_for(int threads, Techniques techniques = {});

}  // namespace tilewise::test
