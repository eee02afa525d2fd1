#include "hosts.h"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "child_process.h"
#include "core/error.h"
#include "launch.h"
#include "schedule/settings.h"

namespace tilewise::cli {
namespace {

namespace fs = std::filesystem;
using Kind = HostVerdict::Kind;

// Longer than the plugin's own probe may take.
constexpr std::chrono::seconds kInspectionLimit{40};

fs::path own_library(const char* name) {
    fs::path path = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / name;
    if (!fs::exists(path)) throw std::runtime_error(text(path.string(), " is missing; build it with make"));
    return path;
}

enum class Linkage { script, static_binary, dynamic_binary };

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

// Each on a line of its own.
std::string ollama_libraries(const fs::path& program, std::string_view prefix) {
    std::string paths;
    std::error_code ignored;
    for (const fs::path& path : fs::directory_iterator(ollama_folder(program), ignored)) {
        if (path.filename().string().starts_with(prefix)) paths += path.string() + '\n';
    }
    return paths;
}

void preload_for_inspection(const fs::path& program) {
    preload_plugin();
    if (!is_ollama(program)) return;
    setenv(LAUNCH_PLUGIN_VARIABLE, ollama_plugin().c_str(), 1);
    const std::string libraries =
        ollama_libraries(program, "libggml-base") + ollama_libraries(program, "libggml-cpu");
    setenv(LAUNCH_INSPECT_LIBRARIES_VARIABLE, libraries.c_str(), 1);
}

// The plugin's last message, without its prefixes.
std::string plugin_message(const std::string& output) {
    std::string message;
    std::istringstream lines(output);
    for (std::string line; std::getline(lines, line);) {
        if (!line.starts_with("tilewise: ")) continue;
        message = line;
        for (const std::string_view prefix : {"tilewise: ", LAUNCH_DECLINING, LAUNCH_SERVING}) {
            if (message.starts_with(prefix)) message.erase(0, prefix.size());
        }
    }
    return message;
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

void preload_plugin() {
    std::string library = own_library("libtilewise-preload.so");
    // LD_PRELOAD cannot hold either character, so such a path goes as an inherited descriptor.
    if (library.find_first_of(" :") != std::string::npos) {
        library = text("/proc/self/fd/", open(library.c_str(), O_RDONLY));
    }
    const char* earlier = std::getenv("LD_PRELOAD");
    setenv("LD_PRELOAD", (earlier != nullptr ? text(earlier, ":", library) : library).c_str(), 1);
    setenv(LAUNCH_PLUGIN_VARIABLE, own_library("libggml-tilewise.so").c_str(), 1);
}

bool is_ollama(const fs::path& program) {
    std::error_code ignored;
    // Later releases start llama.cpp's own server, which the preload reaches.
    return fs::canonical(program, ignored).filename().string().starts_with("ollama") &&
           linkage_of(program) != Linkage::script &&
           !fs::exists(ollama_folder(program) / "llama-server", ignored);
}

fs::path ollama_plugin() { return own_library("libggml-tilewise-ollama.so"); }

HostVerdict inspect_host(const fs::path& program) {
    const Linkage linkage = linkage_of(program);
    if (linkage == Linkage::script) return {Kind::no_ggml, "it is a script, not a llama.cpp program"};
    if (linkage == Linkage::static_binary)
        return {Kind::declined, "it is a static program, which cannot load a plugin"};

    const auto load_program = [&](int pipe) {
        dup2(pipe, STDERR_FILENO);
        for (const char* variable : kSettingVariables) unsetenv(variable);
        setenv("TILEWISE_LOG", "info", 1);
        setenv(LAUNCH_INSPECT_VARIABLE, "1", 1);
        try {
            preload_for_inspection(program);
        } catch (const std::exception& error) {
            return print_message(error.what());
        }
        // The argument is for a program that ignores the preload, and so reaches its main.
        execl(program.c_str(), program.c_str(), "--version", nullptr);
    };
    const std::string output = ggml::run_in_child(load_program, kInspectionLimit).value_or("");
    const auto says = [&](const char* verdict) { return output.find(verdict) != std::string::npos; };
    if (says(LAUNCH_VERDICT_SERVED)) return {Kind::served, plugin_message(output)};
    if (says(LAUNCH_VERDICT_NO_GGML)) {
        return {Kind::no_ggml,
                "it is a static build of llama.cpp or another program, with no shared ggml library"};
    }
    const std::string message = plugin_message(output);
    return {Kind::declined, message.empty() ? "it does not start with a preloaded library" : message};
}

}  // namespace tilewise::cli
