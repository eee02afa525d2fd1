// Asks the plugin about a program from inside it: a child process loads both, and stops before the program's
// main.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace tilewise::cli {

struct HostVerdict {
    enum class Kind {
        served,
        declined,  // it has a ggml that the plugin cannot work in, or no way to load a plugin
        wrapper,   // it has no ggml, but may start a program that has, as a script or `taskset` does
    };

    Kind kind;
    std::string detail;                    // the host's name, or why it is not served
    std::filesystem::path variant_folder;  // where it found its CPU back end, unless that is linked in
    std::string cpu_features;
    bool has_gpu = false;
};

HostVerdict inspect_host(const std::filesystem::path& program);

// The variables through which a program gets the plugin: LD_PRELOAD, GGML_BACKEND_PATH, or both.
struct Doors {
    bool preload;
    bool backend_path;
};
Doors doors_into(const std::filesystem::path& program, const HostVerdict& verdict);

bool has_drop_in(const HostVerdict& verdict);

// For a program that is served. Returns the answers by name; ggml/launcher/launch.h gives the questions.
std::map<std::string, std::string> ask_host(const std::filesystem::path& program,
                                            const std::string& question);

}  // namespace tilewise::cli
