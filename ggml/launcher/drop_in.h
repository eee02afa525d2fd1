// Under the name of a CPU variant, the plugin outscores the real ones, and then starts the best of them
// itself.
#pragma once

#include "common/cpu_library.h"

namespace tilewise::ggml {

bool is_drop_in();

// The variant that the host would have chosen from the drop-in's folder. Without one, it chooses for itself.
const std::optional<CpuLibrary>& displaced_variant();

}  // namespace tilewise::ggml
