// The prefill kernel with mma, for any GPU from sm_80.
#include "backends/cuda/kernels/attention/prefill_tile.h"
#include "backends/cuda/kernels/tiles/mma.h"

namespace tilewise::cuda {

template <Format kHalf, int kWidth>
using WarpKernel = PrefillKernel<kHalf, kWidth, WarpMma>;

TILEWISE_MATRIX_KERNELS(warp_tile, WarpKernel, jobs::kPrefillThreads)

}  // namespace tilewise::cuda
