#include "backends/cpu/isa/prelude.h"

#define TILEWISE_ISA avx2
#define TILEWISE_LANES 8
#define TILEWISE_REGISTERS 16

TILEWISE_BEGIN_TARGET("avx2,fma,f16c")
#include "backends/cpu/simd/avx2.h"

#include "backends/cpu/kernels/all.h"
TILEWISE_END_TARGET

namespace tilewise::cpu {
extern const KernelSet kAvx2Kernels = avx2::kernel_set("avx2");
}  // namespace tilewise::cpu
