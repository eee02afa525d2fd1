#include "flash_attention.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "hosts.h"

namespace tilewise::cli {
namespace {

bool is_set(const char* variable) {
    const char* value = std::getenv(variable);
    return value != nullptr && *value != '\0';
}

// Ollama looks for GPUs only once it runs, so this goes by their drivers.
bool ollama_may_find_a_gpu() {
    std::error_code ignored;
    const auto exists = [&](const char* node) { return std::filesystem::exists(node, ignored); };
    return std::ranges::any_of(std::array{"/dev/nvidiactl", "/dev/kfd", "/dev/dxg"}, exists) ||
           is_set("OLLAMA_VULKAN");
}

void turn_on_in_ollama(const Settings& settings) {
    if (is_set("OLLAMA_FLASH_ATTENTION") || ollama_may_find_a_gpu()) return;
    // Ollama ignores this type until flash attention is on, and then crashes if it does not fit the head
    // size.
    if (is_set("OLLAMA_KV_CACHE_TYPE") && std::getenv("OLLAMA_KV_CACHE_TYPE") != std::string_view("f16")) {
        return settings.log(
            LogLevel::warning,
            "OLLAMA_FLASH_ATTENTION is left unset, since it would bring OLLAMA_KV_CACHE_TYPE into "
            "effect for every model; set it to 1 if you want that");
    }
    setenv("OLLAMA_FLASH_ATTENTION", "1", 1);
}

void turn_on_in_llama_bench(const std::filesystem::path& program, std::vector<std::string>& command) {
    const auto has_flag = [&](std::initializer_list<std::string_view> spellings) {
        return std::ranges::find_first_of(command, spellings) != command.end();
    };
    if (has_flag({"-fa", "--flash-attn", "--flash_attn"})) return;
    // Flash attention refuses a K type whose blocks do not divide the head size. With a V type, it is needed
    // anyway.
    if (has_flag({"-ctk", "--cache-type-k", "--cache_type_k"}) &&
        !has_flag({"-ctv", "--cache-type-v", "--cache_type_v"}))
        return;
    // Newer ones take on, off or auto, and default to auto.
    const std::string help = output_of({program, "--help"}, std::chrono::seconds(20), [] {
        unsetenv("TILEWISE_STATS");
        setenv("TILEWISE_DEVICES", "none", 1);
    });
    if (help.find("--flash-attn <0|1>") != std::string::npos) command.insert(command.end(), {"-fa", "1"});
}

}  // namespace

void turn_on_flash_attention(const std::filesystem::path& program, const HostVerdict& verdict,
                             std::vector<std::string>& command, const Settings& settings) {
    if (ollama_kind(program) == Ollama::with_own_ggml) return turn_on_in_ollama(settings);
    if (real_name(program).starts_with("llama-bench") && !verdict.has_gpu)
        turn_on_in_llama_bench(program, command);
}

}  // namespace tilewise::cli
