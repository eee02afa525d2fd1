// ggml's CPU back end as a file: one of the variants that a host chooses among when it starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/abi.h"

namespace tilewise::ggml {

struct CpuLibrary {
    int score;
    Registry* (*start)();
};

// Of the CPU libraries among these files, the one that ggml would choose for this processor. It stays loaded.
// The drop-in is none of them.
std::optional<CpuLibrary> best_cpu_library(const std::vector<std::string>& paths);

// What it was built for, as in "AVX AVX2 FMA".
std::string features_of(Registry* cpu);

}  // namespace tilewise::ggml
