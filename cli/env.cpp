// `tilewise env`: lines that a shell and systemd's EnvironmentFile both read.

#include <iostream>

#include "commands.h"
#include "core/error.h"
#include "hosts.h"
#include "inspection.h"

namespace tilewise::cli {
namespace {

std::string assignment(const char* variable, const std::string& value) {
    const auto is_plain = [](unsigned char letter) {
        return letter >= 0x80 || std::isalnum(letter) != 0 ||
               std::string_view("/._+-@").find(letter) != std::string::npos;
    };
    if (std::ranges::all_of(value, is_plain)) return text(variable, "=", value, "\n");
    // Between double quotes, both readers give a backslash the same meaning before these four.
    std::string quoted;
    for (const char letter : value) {
        if (std::string_view("\"\\$`").find(letter) != std::string::npos) quoted += '\\';
        quoted += letter;
    }
    return text(variable, "=\"", quoted, "\"\n");
}

}  // namespace

int print_env(const std::string& name) {
    const std::filesystem::path program = require_program("program", name);
    const HostVerdict verdict = inspect_host(program);
    if (verdict.kind == HostVerdict::Kind::declined)
        throw std::runtime_error(text("the plugin cannot be used in ", name, ": ", verdict.detail));
    const Doors doors = doors_into(program, verdict);
    if (doors.preload && !fits_in_ld_preload(preload_library())) {
        throw std::runtime_error(
            text("LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign, such as ",
                 preload_library().string(),
                 ". Install tilewise elsewhere, or use `tilewise run` or `tilewise enable`"));
    }
    if (doors.preload) std::cout << assignment("LD_PRELOAD", preload_library());
    if (doors.backend_path) std::cout << assignment("GGML_BACKEND_PATH", plugin_library());
    return 0;
}

}  // namespace tilewise::cli
