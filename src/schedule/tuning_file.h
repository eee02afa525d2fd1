// What `tilewise tune` has measured. docs/scheduler.md gives the format.
#pragma once

#include <filesystem>

#include "schedule/settings.h"

namespace tilewise {

struct TunedGpu {
    Device device;
    std::string description;
    std::optional<int64_t> min_batch;  // none if it never wins
    double upload_bytes_per_second = 0;
};

// Empty if the user has no home.
std::filesystem::path tuning_path();

// A missing file gives nothing. So does a damaged one, with one warning in a process.
std::vector<TunedGpu> read_tuning(const Settings& settings);

// Replaces the file in one step. Throws std::runtime_error.
void write_tuning(const std::vector<TunedGpu>& gpus);

}  // namespace tilewise
