// Modules, their functions, and launches of those.
#pragma once

#include "cuda_emulator/driver/streams.h"

namespace tilewise::cuda::emulator {

// Checks a launch, and copies its job.
Work kernel_work(const CUDA_KERNEL_NODE_PARAMS& parameters);

}  // namespace tilewise::cuda::emulator
