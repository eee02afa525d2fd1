#pragma once

#include <optional>

namespace tilewise::cuda {

// None changes a result beyond rounding.
struct Tuning {
    // The wgmma kernels. By default, only if TILEWISE_CUDA_WGMMA is 1.
    std::optional<bool> warpgroups;

    int processors = 0;  // that attention is planned for; zero for all of the device's

    // Every attention then waits for the device, and reports what it did.
    bool always_counts = false;
};

}  // namespace tilewise::cuda
