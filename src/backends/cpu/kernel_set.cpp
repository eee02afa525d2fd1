#include "backends/cpu/kernel_set.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tilewise::cpu {

extern const KernelSet kPortableKernels;

#ifdef __x86_64__
extern const KernelSet kAvx2Kernels;
extern const KernelSet kAvx512Kernels;

namespace {

// The builtins also ask whether the operating system saves the registers, but not every compiler's know F16C.
bool has_avx2() {
    std::array<unsigned, 4> registers{};
    auto& [eax, ebx, ecx, edx] = registers;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

bool has_avx512() {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

}  // namespace
#endif

std::span<const InstructionSet> instruction_sets() {
    static const std::array sets{
#ifdef __x86_64__
        InstructionSet{&kAvx512Kernels, has_avx512()},
        InstructionSet{&kAvx2Kernels, has_avx2()},
#endif
        InstructionSet{&kPortableKernels, true},
    };
    return sets;
}

const KernelSet& best_kernels() {
    const auto sets = instruction_sets();
    return *std::find_if(sets.begin(), sets.end(), [](const InstructionSet& set) {
                return set.supported;
            })->kernels;
}

}  // namespace tilewise::cpu
