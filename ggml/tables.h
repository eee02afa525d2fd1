// What the plugin shows its host. tables.cpp has it for ggml's own releases, and ollama/tables.cpp for
// Ollama.
#pragma once

#include "common_abi.h"

namespace tilewise::ggml {

constexpr const char* kPluginName = "tilewise";

// Always the same object, which is how a host knows not to register it twice.
Registry* registry(int api_version);

// The plugin's own exported function of this name, or null.
void* public_procedure(const char* name);

}  // namespace tilewise::ggml
