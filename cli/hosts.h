// Finding llama.cpp and Ollama programs, and getting the plugin into them.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tilewise::cli {

// As a shell would: on PATH, unless the name has a slash.
std::optional<std::filesystem::path> find_program(const std::string& name);

// The same, but throws InvalidArgument, naming the argument.
std::filesystem::path require_program(std::string_view argument, const std::string& name);

// These programs. Without any, those of llama.cpp's usual ones and Ollama that are on PATH.
std::vector<std::filesystem::path> named_or_on_path(const std::vector<std::string>& programs);

// Its own name, behind any links.
std::string real_name(const std::filesystem::path& program);

enum class Linkage { script, static_binary, dynamic_binary };
Linkage linkage_of(const std::filesystem::path& program);

enum class Ollama { no, with_own_ggml, with_llama_server };
Ollama ollama_kind(const std::filesystem::path& program);
std::filesystem::path ollama_folder(const std::filesystem::path& program);

// Both are absolute, and throw if the file is missing.
std::filesystem::path plugin_library();
std::filesystem::path preload_library();

// LD_PRELOAD has no way to quote a path.
bool fits_in_ld_preload(const std::filesystem::path& path);

// Sets this process's environment so that what it starts gets the plugin.
void preload_plugin();

// Returns only if the program could not be started.
void become(const std::filesystem::path& program, std::vector<std::string> command);

// Runs a program to its end, after `prepare` in its process. Returns both of its output streams.
std::string output_of(const std::vector<std::string>& command, std::chrono::seconds limit,
                      const std::function<void()>& prepare);

}  // namespace tilewise::cli
