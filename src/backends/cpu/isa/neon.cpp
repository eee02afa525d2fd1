#include "backends/cpu/isa/prelude.h"

#define TILEWISE_ISA neon
#define TILEWISE_LANES 4
#define TILEWISE_REGISTERS 32

#ifdef __clang__
TILEWISE_BEGIN_TARGET("dotprod")
#elif defined(__ARM_FEATURE_DOTPROD)
TILEWISE_BEGIN_TARGET("+dotprod")  // naming an architecture would lower the build's own
#else
TILEWISE_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
#include "backends/cpu/simd/neon.h"

#include "backends/cpu/kernels/all.h"
TILEWISE_END_TARGET

namespace tilewise::cpu {
extern const KernelSet kNeonKernels = neon::kernel_set("neon");
}  // namespace tilewise::cpu
