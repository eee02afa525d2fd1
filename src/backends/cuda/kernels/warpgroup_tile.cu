// The prefill kernel with wgmma, for sm_90a. It takes no quantized keys.
#include "backends/cuda/kernels/attention/prefill_tile.h"
#include "backends/cuda/kernels/tiles/wgmma.h"

namespace tilewise::cuda {

template <Format kHalf, int kWidth>
using WarpgroupKernel = PrefillKernel<kHalf, kWidth, WarpgroupMma>;

TILEWISE_MATRIX_KERNELS(warpgroup_tile, WarpgroupKernel, jobs::kPrefillThreads)

}  // namespace tilewise::cuda
