// Finding llama.cpp and Ollama programs, getting the plugin into them, and asking whether it would serve
// them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tilewise::cli {

// As a shell would: on PATH, unless the name has a slash.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Sets this process's environment so that what it starts gets the plugin. Throws if the libraries are
// missing.
void preload_plugin();

// Whether it is an Ollama that runs models in a ggml of its own, which needs the plugin's other build.
bool is_ollama(const std::filesystem::path& program);

// Throws if it is missing.
std::filesystem::path ollama_plugin();

struct HostVerdict {
    enum class Kind {
        served,
        declined,  // it has a ggml that the plugin cannot work in, or no way to load a plugin
        no_ggml,   // but it may start a program that has, as a script or `taskset` does
    };

    Kind kind;
    std::string detail;
};

// Loads the program with the plugin in a child process, and stops it before its main.
HostVerdict inspect_host(const std::filesystem::path& program);

}  // namespace tilewise::cli
