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
    return backends;
}

std::vector<BackendUnderTest> all_backends() {
    std::vector<BackendUnderTest> backends = fast_backends();
    backends.push_back({"reference", [] { return std::make_unique<ReferenceBackend>(); }});
    return backends;
}

void run_backwards(void* /*pool*/, int32_t count, Threads::Task task, void* data) {
    while (count > 0) task(data, --count);
}

RunOptions options_for(int threads, Techniques techniques) {
    RunOptions options{Threads(threads), techniques};
    if (threads > 4) options.threads.set_runner(run_backwards, nullptr);
    return options;
}

Report BackendTest::run(const Attention& op, int threads, Techniques techniques) {
    check_description(op);
    check_memory(op);
    EXPECT_EQ(backend_->why_not(op), std::nullopt);
    return backend_->run(op, options_for(threads, techniques));
}

}  // namespace tilewise::test
