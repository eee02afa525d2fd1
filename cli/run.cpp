// `tilewise run` becomes the program, so signals, the terminal and the exit status are the program's own.

#include <sys/mman.h>
#include <unistd.h>

#include "commands.h"
#include "core/error.h"
#include "flash_attention.h"
#include "hosts.h"
#include "launcher/launch.h"
#include "schedule/devices.h"
#include "schedule/stats_file.h"

namespace tilewise::cli {
namespace {

// As a shell's.
constexpr int kExitCannotStart = 126;
constexpr int kExitNotFound = 127;

// A program may do its work in children, as llama-server's router does.
void share_among_processes(const Settings& settings) {
    if (!settings.stats_file().empty()) {
        reset_stats_file(settings.stats_file());
        setenv("TILEWISE_STATS", settings.stats_file().c_str(),
               1);  // absolute, since a program may change its folder
    }
    const int mark = memfd_create(LAUNCH_USE_MARK_NAME, 0);
    if (mark > STDERR_FILENO) {
        setenv(LAUNCH_USE_MARK_VARIABLE, text("/proc/", getpid(), "/fd/", mark).c_str(), 1);
    } else if (mark >= 0) {
        close(mark);
    }
}

std::optional<std::string> why_idle(const std::filesystem::path& program, const HostVerdict& verdict,
                                    const std::vector<std::string>& command, const Settings& settings) {
    if (verdict.kind == HostVerdict::Kind::declined) return verdict.detail;
    if (settings.allows_no_device()) return "TILEWISE_DEVICES turns it off";
    const Ollama ollama = ollama_kind(program);
    const std::string subcommand = command.size() > 1 ? command[1] : "";
    if (ollama != Ollama::no && subcommand != "serve" && subcommand != "start" && subcommand != "runner") {
        return text("that is only a client, and models run in Ollama's server",
                    has_drop_in(verdict)
                        ? ", which gets the plugin from its drop-in"
                        : ". Use `tilewise run ollama serve`, or for a service `tilewise enable ollama`");
    }
    const char* backend = std::getenv("GGML_BACKEND_PATH");
    if (ollama == Ollama::with_own_ggml && backend != nullptr &&
        !real_name(backend).starts_with("libggml-tilewise") && !has_drop_in(verdict))
        return text("GGML_BACKEND_PATH holds one library, and has ", backend,
                    ". Use `tilewise enable ollama`");
    return std::nullopt;
}

void prepare(const std::filesystem::path& program, std::vector<std::string>& command) {
    const Settings settings = Settings::from_environment();
    share_among_processes(settings);
    const HostVerdict verdict = inspect_host(program);
    if (const std::optional<std::string> reason = why_idle(program, verdict, command, settings))
        return settings.log(LogLevel::warning,
                            text("the plugin will not be used in ", command[0], ": ", *reason));
    if (verdict.kind == HostVerdict::Kind::wrapper) {
        settings.log(LogLevel::warning, text("any llama.cpp or Ollama server that ", command[0],
                                             " starts gets the plugin, and logs what it took. A Python "
                                             "program must call tilewise.enable_in_llama_cpp()"));
    } else if (may_run(settings, Op::attention)) {
        turn_on_flash_attention(program, verdict, command);
    }
    const Doors doors = doors_into(program, verdict);
    if (doors.preload) preload_plugin();
    if (doors.backend_path) setenv("GGML_BACKEND_PATH", plugin_library().c_str(), 0);
}

}  // namespace

int run_program(std::vector<std::string> command) {
    if (command.empty() || command[0].empty() || command[0][0] == '-') {
        reject("run: name a program first, as in: tilewise run llama-server -m model.gguf");
    }
    const std::optional<std::filesystem::path> program = find_program(command[0]);
    if (!program) {
        print_message(text("run: cannot find the program ", command[0]));
        return kExitNotFound;
    }
    std::error_code ignored;
    if (std::filesystem::is_regular_file(*program, ignored) && access(program->c_str(), X_OK) == 0) {
        prepare(*program, command);
    }
    become(*program, command);
    return kExitCannotStart;
}

}  // namespace tilewise::cli
