// The plugin gets attention only as flash attention. Most hosts choose that themselves, and are left alone.
// Where it is off by default, it is turned on only if that can neither wake a setting that then fails, nor
// change what a GPU does.
#pragma once

#include <vector>

#include "inspection.h"
#include "schedule/settings.h"

namespace tilewise::cli {

// It edits the command line of an older llama-bench, or the environment of an Ollama with its own ggml.
void turn_on_flash_attention(const std::filesystem::path& program, const HostVerdict& verdict,
                             std::vector<std::string>& command, const Settings& settings);

}  // namespace tilewise::cli
