#include "hosts.h"

#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "common/child_process.h"
#include "core/error.h"
#include "launcher/launch.h"
#include "schedule/settings.h"

namespace tilewise::cli {
namespace {

namespace fs = std::filesystem;

// Under OMP_PROC_BIND, libgomp pins this process to one core as it loads, and a program would inherit that.
cpu_set_t first_affinity;
bool knows_first_affinity = false;
[[gnu::used, gnu::section(".preinit_array")]] void (*const remember_affinity)() = [] {
    knows_first_affinity = sched_getaffinity(0, sizeof first_affinity, &first_affinity) == 0;
};

fs::path own_library(const char* name) {
    fs::path path = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / name;
    if (!fs::exists(path)) throw std::runtime_error(text(path.string(), " is missing; build it with make"));
    return path;
}

}  // namespace

std::optional<fs::path> find_program(const std::string& name) {
    std::error_code ignored;
    if (name.find('/') != std::string::npos) {
        return fs::exists(name, ignored) ? std::optional<fs::path>(name) : std::nullopt;
    }
    const char* path = std::getenv("PATH");
    std::istringstream folders(path != nullptr ? path : "/usr/bin:/bin");
    for (std::string folder; std::getline(folders, folder, ':');) {
        fs::path candidate = fs::path(folder.empty() ? "." : folder) / name;
        if (fs::is_regular_file(candidate, ignored) && access(candidate.c_str(), X_OK) == 0) return candidate;
    }
    return std::nullopt;
}

fs::path require_program(std::string_view argument, const std::string& name) {
    const std::optional<fs::path> path = find_program(name);
    if (!path) reject(argument, ": cannot find ", name);
    std::error_code ignored;
    if (!fs::is_regular_file(*path, ignored) || access(path->c_str(), X_OK) != 0)
        reject(argument, ": ", name, " is not a program");
    return *path;
}

std::vector<fs::path> named_or_on_path(const std::vector<std::string>& programs) {
    std::vector<fs::path> hosts;
    hosts.reserve(programs.size());
    for (const std::string& name : programs) hosts.push_back(require_program("programs", name));
    if (!programs.empty()) return hosts;
    for (const char* name :
         {"llama-bench", "llama-server", "llama-cli", "llama-completion", "llama", "ollama"}) {
        if (const std::optional<fs::path> path = find_program(name)) hosts.push_back(*path);
    }
    return hosts;
}

std::string real_name(const fs::path& program) {
    std::error_code ignored;
    return fs::canonical(program, ignored).filename();
}

Linkage linkage_of(const fs::path& program) {
    std::ifstream file(program, std::ios::binary);
    ElfW(Ehdr) header{};
    file.read(reinterpret_cast<char*>(&header), sizeof header);
    if (!file || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return Linkage::script;
    file.seekg(static_cast<std::streamoff>(header.e_phoff));
    ElfW(Phdr) segment{};
    for (int index = 0;
         index < header.e_phnum && file.read(reinterpret_cast<char*>(&segment), sizeof segment); ++index) {
        if (segment.p_type == PT_INTERP) return Linkage::dynamic_binary;
    }
    return Linkage::static_binary;
}

fs::path ollama_folder(const fs::path& program) {
    std::error_code ignored;
    return fs::canonical(program, ignored).parent_path().parent_path() / "lib" / "ollama";
}

Ollama ollama_kind(const fs::path& program) {
    if (!real_name(program).starts_with("ollama") || linkage_of(program) == Linkage::script)
        return Ollama::no;
    std::error_code ignored;
    return fs::exists(ollama_folder(program) / "llama-server", ignored) ? Ollama::with_llama_server
                                                                        : Ollama::with_own_ggml;
}

fs::path plugin_library() { return own_library(LAUNCH_PLUGIN_FILE); }
fs::path preload_library() { return own_library("libtilewise-preload.so"); }

bool fits_in_ld_preload(const fs::path& path) {
    return path.string().find_first_of(" :$") == std::string::npos;
}

void preload_plugin() {
    plugin_library();  // which the preloaded library looks for beside itself
    std::string library = preload_library();
    // By this process's number, since a wrapper such as Python closes its children's descriptors. A high one
    // is not taken over by a script's redirections.
    if (!fits_in_ld_preload(library)) {
        const int opened = open(library.c_str(), O_RDONLY | O_CLOEXEC);
        library = text("/proc/", getpid(), "/fd/", fcntl(opened, F_DUPFD, 100));
    }
    const char* earlier = std::getenv("LD_PRELOAD");
    setenv("LD_PRELOAD", (earlier != nullptr ? text(earlier, ":", library) : library).c_str(), 1);
}

void become(const fs::path& program, std::vector<std::string> command) {
    if (knows_first_affinity) sched_setaffinity(0, sizeof first_affinity, &first_affinity);
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execvp(program.c_str(), arguments.data());
    print_message(text("cannot start ", command[0], ": ", std::strerror(errno)));
}

std::string output_of(const std::vector<std::string>& command, std::chrono::seconds limit,
                      const std::function<void()>& prepare) {
    const auto start = [&](int pipe) {
        dup2(pipe, STDOUT_FILENO);
        dup2(pipe, STDERR_FILENO);
        prepare();
        become(command[0], command);
    };
    const std::optional<std::string> output = ggml::run_in_child(start, limit);
    if (!output) throw std::runtime_error(text("cannot start a process for ", command[0]));
    return *output;
}

}  // namespace tilewise::cli
