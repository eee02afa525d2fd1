// The flags and variables that make each kind of host hand its attention to the plugin.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "schedule/settings.h"

namespace tilewise::cli {

// For llama.cpp. It edits the command line.
void turn_on_flash_attention(const std::filesystem::path& program, std::vector<std::string>& command,
                             const Settings& settings);

void prepare_ollama(const Settings& settings);

}  // namespace tilewise::cli
