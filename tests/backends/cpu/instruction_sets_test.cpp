// Which kernels the conformance suite reaches.
#include <gtest/gtest.h>

#include "support/backends.h"

namespace tilewise::test {
namespace {

// A sanitized build has one file of kernels, and emulates none.
#if defined(__x86_64__) && !defined(TILEWISE_SANITIZED)
TEST(InstructionSets, EachRunsNativelyOrOverSimde) {
    for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
        const bool emulated =
            std::ranges::count(emulated_kernels(), set.kernels->name, &cpu::KernelSet::name) > 0;
        EXPECT_TRUE(set.supported || emulated)
            << set.kernels->name << ": install SIMDe, and run CMake on this machine";
    }
}
#endif

TEST(InstructionSets, NoneHasTheCodeOfAnother) {
    std::vector<const cpu::KernelSet*> all = emulated_kernels();
    for (const cpu::InstructionSet& set : cpu::instruction_sets()) all.push_back(set.kernels);
    for (const cpu::KernelSet* a : all) {
        for (const cpu::KernelSet* b : all) {
            if (a == b || a->multiplies_bf16 != b->multiplies_bf16) continue;
            EXPECT_TRUE(a->run_kv_split != b->run_kv_split && a->matmul.multiply != b->matmul.multiply)
                << a->name << " and " << b->name;
        }
    }
}

// tests/processors reads this under qemu's models.
TEST(InstructionSets, TheChosenOneIsTheFirstUnderTest) {
    const std::string name(cpu::best_kernels().name);
    RecordProperty("chosen", name);
    EXPECT_EQ(fast_backends().front().name, "cpu_" + name);
}

}  // namespace
}  // namespace tilewise::test
