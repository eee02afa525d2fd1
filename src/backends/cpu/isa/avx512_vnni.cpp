#include "backends/cpu/isa/prelude.h"

#define TILEWISE_ISA avx512_vnni
#define TILEWISE_LANES 16
#define TILEWISE_REGISTERS 32
#define TILEWISE_AVX512_VNNI

TILEWISE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#include "backends/cpu/simd/avx512.h"

#include "backends/cpu/kernels/all.h"
TILEWISE_END_TARGET

namespace tilewise::cpu {
extern const KernelSet kAvx512VnniKernels = avx512_vnni::kernel_set("avx512_vnni");
extern const KernelSet kAvx512Bf16Kernels = with_bf16(avx512_vnni::kernel_set("avx512_bf16"));
}  // namespace tilewise::cpu
