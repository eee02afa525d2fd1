#include "flash_attention.h"

#include <algorithm>
#include <cstdlib>

#include "hosts.h"

namespace tilewise::cli {

void turn_on_flash_attention(const std::filesystem::path& program, const HostVerdict& verdict,
                             std::vector<std::string>& command) {
    if (!real_name(program).starts_with("llama-bench") || verdict.has_gpu) return;
    const auto value_of = [&](std::initializer_list<std::string_view> spellings) {
        const auto flag = std::ranges::find_first_of(command, spellings);
        return command.end() - flag > 1 ? flag[1] : "";
    };
    if (!value_of({"-fa", "--flash-attn", "--flash_attn"}).empty()) return;
    // Flash attention refuses a K type whose blocks do not divide the head size. A quantized V needs it
    // anyway.
    const auto is_quantized = [](const std::string& types) { return types.find('q') != std::string::npos; };
    if (is_quantized(value_of({"-ctk", "--cache-type-k", "--cache_type_k"})) &&
        !is_quantized(value_of({"-ctv", "--cache-type-v", "--cache_type_v"})))
        return;
    // Newer ones take on, off or auto, and default to auto.
    const std::string help = output_of({program, "--help"}, std::chrono::seconds(20), [] {
        unsetenv("TILEWISE_STATS");
        setenv("TILEWISE_DEVICES", "none", 1);
    });
    if (help.find("--flash-attn <0|1>") != std::string::npos) command.insert(command.end(), {"-fa", "1"});
}

}  // namespace tilewise::cli
