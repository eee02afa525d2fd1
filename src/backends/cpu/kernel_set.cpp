#include "backends/cpu/kernel_set.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tilewise::cpu {

extern const KernelSet kPortableKernels;

#ifdef __x86_64__
extern const KernelSet kAvx2Kernels;
extern const KernelSet kAvxVnniKernels;
extern const KernelSet kAvx512Kernels;
extern const KernelSet kAvx512Bf16Kernels;

namespace {

struct Cpuid {
    // All zero for a leaf that the processor lacks.
    Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }

    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
};

// The builtins also ask whether the operating system saves the registers, but not every compiler's know F16C
// and AVX-VNNI.
bool has_avx2() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           (Cpuid(1, 0).ecx & bit_F16C) != 0;
}

bool has_avx_vnni() { return has_avx2() && Cpuid(7, 0).eax >= 1 && (Cpuid(7, 1).eax & bit_AVXVNNI) != 0; }

bool has_avx512() {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}

bool has_avx512_bf16() { return has_avx512() && __builtin_cpu_supports("avx512bf16"); }

}  // namespace
#endif

std::span<const InstructionSet> instruction_sets() {
    static const std::array sets{
#ifdef __x86_64__
        InstructionSet{&kAvx512Bf16Kernels, has_avx512_bf16()},
        InstructionSet{&kAvx512Kernels, has_avx512()},
        InstructionSet{&kAvxVnniKernels, has_avx_vnni()},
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
