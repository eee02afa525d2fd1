// The registry, device and backend that the plugin shows its host: one accelerator that works in host memory.
#pragma once

#include "abi.h"

namespace tilewise::ggml {

constexpr const char* kPluginName = "tilewise";

// Always the same object, which is how a host knows not to register it twice.
Registry* registry(int api_version);

}  // namespace tilewise::ggml
