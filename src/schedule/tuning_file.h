// What `tilewise tune` has measured. docs/scheduler.md gives the format.
#pragma once

#include <filesystem>
#include <map>

#include "schedule/settings.h"

namespace tilewise {

struct TunedGpu {
    Device device;
    std::string description;
    std::optional<int64_t> min_batch;  // none if it never wins
    double upload_bytes_per_second = 0;
};

// Our matmuls beside those of one build of ggml's CPU back end.
struct TunedHost {
    std::string kernels;                // our instruction set
    std::string ggml_features;          // what that back end was built for
    std::map<std::string, bool> takes;  // by the name of the weight format
};

struct Tuning {
    std::vector<TunedGpu> gpus;
    std::vector<TunedHost> hosts;
};

// Empty if the user has no home.
std::filesystem::path tuning_path();

// A missing file gives nothing. So does a damaged one, with one warning in a process.
Tuning read_tuning(const Settings& settings);

// Replaces the file in one step. Throws std::runtime_error.
void write_tuning(const Tuning& tuning);

}  // namespace tilewise
