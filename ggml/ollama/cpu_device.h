#pragma once

#include "common_abi.h"

namespace tilewise::ggml {

// The device that Ollama computes on. Throws UnknownHost.
Device* cpu_device();

}  // namespace tilewise::ggml
