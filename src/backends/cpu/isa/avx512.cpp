#include "backends/cpu/isa/prelude.h"

#define TILEWISE_ISA avx512
#define TILEWISE_LANES 16
#define TILEWISE_REGISTERS 32

TILEWISE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
#include "backends/cpu/simd/avx512.h"

#include "backends/cpu/kernels/all.h"
TILEWISE_END_TARGET

namespace tilewise::cpu {
extern const KernelSet kAvx512Kernels = avx512::kernel_set("avx512");
}  // namespace tilewise::cpu
