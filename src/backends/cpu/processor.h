// Whether this processor runs each instruction set. The build also asks, so this needs no other file.
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace tilewise::cpu {

#ifdef __x86_64__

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
inline bool has_avx2() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           (Cpuid(1, 0).ecx & bit_F16C) != 0;
}

inline bool has_avx_vnni() {
    return has_avx2() && Cpuid(7, 0).eax >= 1 && (Cpuid(7, 1).eax & bit_AVXVNNI) != 0;
}

inline bool has_avx512() {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

inline bool has_avx512_vnni() { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

// Only AMD's bf16 dot products are known to beat float32's multiply-adds.
inline bool has_avx512_bf16() {
    return has_avx512_vnni() && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
}

#elif defined(__aarch64__)

// With dot products.
inline bool has_neon() {
#ifdef __linux__
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__APPLE__)
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) == 0 && present != 0;
#else
    return false;
#endif
}

#endif

inline bool has_portable() { return true; }

}  // namespace tilewise::cpu
