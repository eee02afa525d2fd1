// The plugin gets attention only as flash attention. Most hosts choose that themselves, and are left alone.
// Where it is off by default, it is turned on only if that can neither wake a setting that then fails, nor
// change what a GPU does.
#pragma once

#include <vector>

#include "inspection.h"

namespace tilewise::cli {

// It edits the command line of an older llama-bench. Ollama is left alone: OLLAMA_FLASH_ATTENTION=1 wakes its
// cache type, and turns flash attention off for the models that it does not list, such as gemma2.
void turn_on_flash_attention(const std::filesystem::path& program, const HostVerdict& verdict,
                             std::vector<std::string>& command);

}  // namespace tilewise::cli
