#include "backends/cpu/isa/prelude.h"

#define TILEWISE_ISA avx_vnni
#define TILEWISE_LANES 8
#define TILEWISE_REGISTERS 16
#define TILEWISE_AVX_VNNI

TILEWISE_BEGIN_TARGET("avx2,fma,f16c,avxvnni")
#include "backends/cpu/simd/avx2.h"

#include "backends/cpu/kernels/all.h"
TILEWISE_END_TARGET

namespace tilewise::cpu {
extern const KernelSet kAvxVnniKernels = avx_vnni::kernel_set("avx_vnni");
}  // namespace tilewise::cpu
