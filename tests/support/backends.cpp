#include "support/backends.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"

namespace tilewise::cpu {
extern const KernelSet kWideKernels;
}  // namespace tilewise::cpu

namespace tilewise::test {

std::vector<BackendUnderTest> fast_backends() {
    std::vector<BackendUnderTest> backends;
    const auto add = [&](const cpu::KernelSet* kernels) {
        backends.push_back({"cpu_" + std::string(kernels->name),
                            [=] { return std::make_unique<cpu::CpuBackend>(*kernels); }});
    };
    for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
        if (set.supported) add(set.kernels);
    }
    add(&cpu::kWideKernels);
    std::ranges::copy(gpu_backends(), std::back_inserter(backends));
    return backends;
}

std::vector<BackendUnderTest> one_cpu_and_the_gpus() {
    std::vector<BackendUnderTest> backends = gpu_backends();
    backends.push_back(fast_backends().front());
    return backends;
}

std::vector<BackendUnderTest> all_backends() {
    std::vector<BackendUnderTest> backends = fast_backends();
    backends.push_back({"reference", [] { return std::make_unique<ReferenceBackend>(); }});
    return backends;
}

RunOptions options_for(int threads, Techniques techniques) {
    return {threads > 4 ? Threads::serial(threads) : Threads(threads), techniques};
}

BackendTest::BackendTest() { draw_for(GetParam().draws); }
BackendTest::~BackendTest() { draw_for({}); }

Report BackendTest::run(const Attention& op, int threads, Techniques techniques) {
    check_description(op);
    check_memory(op);
    EXPECT_EQ(backend_->why_not(&op), std::nullopt);
    return backend_->run(op, options_for(threads, techniques));
}

}  // namespace tilewise::test
