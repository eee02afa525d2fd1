#include "backends/cpu/isa/prelude.h"

#define TILEWISE_ISA portable
#define TILEWISE_LANES 4
#define TILEWISE_REGISTERS 16

#include "backends/cpu/simd/portable.h"

#include "backends/cpu/kernels/all.h"

namespace tilewise::cpu {
extern const KernelSet kPortableKernels = portable::kernel_set("portable");
}  // namespace tilewise::cpu
