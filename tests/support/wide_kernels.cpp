// The kernels with AVX-512's lanes and register tiles but without its instructions, for any processor.
#include "backends/cpu/isa/prelude.h"

// Unrolled, tiles of emulated vectors take minutes to compile.
#undef TILEWISE_UNROLL
#define TILEWISE_UNROLL TILEWISE_PRAGMA(GCC unroll 1)

#define TILEWISE_ISA wide
#define TILEWISE_LANES 16
#define TILEWISE_REGISTERS 32

#include "backends/cpu/simd/portable.h"

#include "backends/cpu/kernels/all.h"

namespace tilewise::cpu {
extern const KernelSet kWideKernels = wide::kernel_set("portable_16_lanes");
}  // namespace tilewise::cpu
