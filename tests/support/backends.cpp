#include "support/backends.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "core/error.h"
#include "support/sanitized.h"

namespace tilewise::cpu::simde {
extern const KernelSet kAvx512Bf16Kernels;
extern const KernelSet kAvx512VnniKernels;
extern const KernelSet kAvx512Kernels;
extern const KernelSet kAvxVnniKernels;
extern const KernelSet kAvx2Kernels;
}  // namespace tilewise::cpu::simde

namespace tilewise::test {

std::vector<const cpu::KernelSet*> emulated_kernels() {
    return {
#ifdef TILEWISE_EMULATES_AVX512_VNNI
        &cpu::simde::kAvx512Bf16Kernels, &cpu::simde::kAvx512VnniKernels,
#endif
#ifdef TILEWISE_EMULATES_AVX512
        &cpu::simde::kAvx512Kernels,
#endif
#ifdef TILEWISE_EMULATES_AVX_VNNI
        &cpu::simde::kAvxVnniKernels,
#endif
#ifdef TILEWISE_EMULATES_AVX2
        &cpu::simde::kAvx2Kernels,
#endif
    };
}

std::vector<BackendUnderTest> fast_backends() {
    std::vector<BackendUnderTest> backends;
    const cpu::KernelSet* last = nullptr;
    const auto add = [&](const cpu::KernelSet* kernels, std::string_view suffix) {
        Draws draws;
        if (last != nullptr && last->multiplies_bf16 && last->matmul.multiply == kernels->matmul.multiply) {
            // The same code again without bf16's instructions, so the random problems go where that shows.
            if (kIsSanitized) return;
            draws.only_bf16_keys = true;
            draws.max_products /= 4;
        }
        last = kernels;
        backends.push_back({.name = text("cpu_", kernels->name, suffix),
                            .make = [=] { return std::make_unique<cpu::CpuBackend>(*kernels); },
                            .draws = draws});
    };
    for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
        if (set.supported) add(set.kernels, "");
    }
    for (const cpu::KernelSet* kernels : emulated_kernels()) add(kernels, "_on_simde");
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

BackendTest::BackendTest() {
    Draws draws = GetParam().draws;
    draws.device = device();
    draw_for(draws);
}
BackendTest::~BackendTest() { draw_for({}); }

std::vector<Format> BackendTest::decoded(std::span<const Format> formats) {
    std::vector<Format> kept(formats.begin(), formats.end());
    std::erase_if(kept, [](Format format) { return !decodes(device(), format); });
    return kept;
}

Report BackendTest::run(const Attention& op, int threads, Techniques techniques) {
    check_description(op);
    check_memory(op);
    EXPECT_EQ(backend_->why_not(&op), std::nullopt);
    return run_one(*backend_, &op, options_for(threads, techniques));
}

}  // namespace tilewise::test
