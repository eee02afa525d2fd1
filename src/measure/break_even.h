// Finds the batch from which a matmul in host memory is faster on a GPU, upload and all.
#pragma once

#include <functional>

#include "backends/backend.h"

namespace tilewise::measure {

struct Race {
    int64_t tokens;
    double cpu_seconds;
    double gpu_seconds;
};

double upload_bytes_per_second(Backend& gpu);

// Doubles the batch until the outcome is clear, and passes on each result as it comes.
std::vector<Race> race_matmuls(Backend& cpu, Backend& gpu, const Threads& threads,
                               const std::function<void(const Race&)>& show);

// The least batch from which the GPU wins every race by a clear margin, or nothing if it does not win the
// last.
std::optional<int64_t> break_even(std::span<const Race> races);

}  // namespace tilewise::measure
