#include "host_options.h"

#include <cstdlib>
#include <set>

#include "core/error.h"
#include "hosts.h"
#include "launch.h"
#include "schedule/devices.h"

namespace tilewise::cli {
namespace {

constexpr const char* kFlashAttentionIsOff =
    "flash attention is turned off, so the plugin will have nothing to do";

bool is_llama_bench(const std::filesystem::path& program, const std::vector<std::string>& command) {
    std::error_code ignored;
    const std::string name = std::filesystem::canonical(program, ignored).filename();
    return name.starts_with("llama-bench") ||
           (name == "llama" && command.size() > 1 && command[1] == "bench");
}

}  // namespace

// The preloaded library sets llama.cpp's variable. A flag overrides that, and llama-bench reads only its
// flag.
void turn_on_flash_attention(const std::filesystem::path& program, std::vector<std::string>& command,
                             const Settings& settings) {
    const char* variable = std::getenv(LAUNCH_FLASH_ATTENTION_VARIABLE);
    std::string mode = variable != nullptr ? variable : "";
    const bool bench = is_llama_bench(program, command);
    bool flagged = false;
    for (size_t index = 1; index + 1 < command.size(); ++index) {
        const std::string& word = command[index];
        if (word != "-fa" && word != "--flash-attn" && word != "--flash_attn") continue;
        // Older builds of llama-bench take every word for 0.
        std::string& value = command[index + 1];
        if (value == "auto" || value == "-1" || (bench && value == "on")) value = bench ? "1" : "on";
        mode = value;
        flagged = true;
    }
    if (!flagged && bench) {
        command.insert(command.end(), {"-fa", "1"});
    } else if (mode == "off" || mode == "0" || mode == "false" || mode == "disabled") {
        settings.log(LogLevel::warning, kFlashAttentionIsOff);
    }
}

// Ollama's runners inherit both variables.
void prepare_ollama(const Settings& settings) {
    if (!may_run(settings, Op::attention)) {
        return settings.log(LogLevel::warning,
                            "the plugin will not be used: it takes only attention from Ollama, which "
                            "TILEWISE_DEVICES or TILEWISE_OPS rules out");
    }
    const std::filesystem::path plugin = ollama_plugin();
    const char* earlier = std::getenv("GGML_BACKEND_PATH");
    if (earlier != nullptr && earlier != plugin) {
        settings.log(LogLevel::warning,
                     text("GGML_BACKEND_PATH holds one library, so the plugin replaces ", earlier));
    }
    setenv("GGML_BACKEND_PATH", plugin.c_str(), 1);

    const char* variable = std::getenv("OLLAMA_FLASH_ATTENTION");
    const std::string mode = variable != nullptr ? variable : "";
    if (mode.empty()) setenv("OLLAMA_FLASH_ATTENTION", "1", 1);
    if (std::set<std::string>{"0", "f", "F", "false", "False", "FALSE"}.contains(mode)) {
        settings.log(LogLevel::warning, kFlashAttentionIsOff);
    }
    if (!settings.stats_file().empty()) {
        settings.log(LogLevel::warning,
                     "TILEWISE_STATS will count nothing, since Ollama kills its runners; TILEWISE_LOG=debug "
                     "shows their ops");
    }
}

}  // namespace tilewise::cli
