// `tilewise run` becomes the program, so signals, the terminal and the exit status are the program's own.

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "commands.h"
#include "core/error.h"
#include "host_options.h"
#include "hosts.h"
#include "launch.h"
#include "schedule/devices.h"
#include "schedule/stats.h"

namespace tilewise::cli {
namespace {

// As a shell's.
constexpr int kExitCannotStart = 126;
constexpr int kExitNotFound = 127;

// Under OMP_PROC_BIND, libgomp pins this process to one core as it loads, and the program would inherit that.
cpu_set_t first_affinity;
bool knows_first_affinity = false;
[[gnu::used, gnu::section(".preinit_array")]] void (*const remember_affinity)() = [] {
    knows_first_affinity = sched_getaffinity(0, sizeof first_affinity, &first_affinity) == 0;
};

// A program may do its work in children, as llama-server's router does.
void share_among_processes(const Settings& settings) {
    if (!settings.stats_file().empty()) share_stats_file(settings.stats_file());
    const int mark = memfd_create(LAUNCH_USE_MARK_NAME, 0);
    if (mark > STDERR_FILENO) {
        setenv(LAUNCH_USE_MARK_VARIABLE, text("/proc/", getpid(), "/fd/", mark).c_str(), 1);
    } else if (mark >= 0) {
        close(mark);
    }
}

void prepare(const std::filesystem::path& program, std::vector<std::string>& command) {
    const Settings settings = Settings::from_environment();
    share_among_processes(settings);
    const HostVerdict verdict = inspect_host(program);
    if (verdict.kind == HostVerdict::Kind::declined) {
        return settings.log(LogLevel::warning,
                            text("the plugin will not be used in ", command[0], ": ", verdict.detail));
    }
    if (is_ollama(program)) return prepare_ollama(settings);
    preload_plugin();
    if (verdict.kind == HostVerdict::Kind::no_ggml) {
        settings.log(LogLevel::warning,
                     text("the plugin will not be used in ", command[0], ": ", verdict.detail,
                          ". Any llama.cpp program that it starts gets the plugin."));
    } else if (settings.allows_no_device()) {
        settings.log(LogLevel::warning, "the plugin will not be used, as TILEWISE_DEVICES asks");
    } else if (may_run(settings, Op::attention)) {
        turn_on_flash_attention(program, command, settings);
    }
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
    if (knows_first_affinity) sched_setaffinity(0, sizeof first_affinity, &first_affinity);

    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execvp(program->c_str(), arguments.data());
    print_message(text("run: cannot start ", command[0], ": ", std::strerror(errno)));
    return kExitCannotStart;
}

}  // namespace tilewise::cli
