#include "inspection.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/error.h"
#include "hosts.h"
#include "launcher/launch.h"
#include "schedule/settings.h"

namespace tilewise::cli {
namespace {

// Longer than the plugin's own probe may take, and than the timing of one format.
constexpr std::chrono::seconds kInspectionLimit{120};

// Each on a line of its own.
std::string ollama_libraries(const std::filesystem::path& program, std::string_view prefix) {
    std::string paths;
    std::error_code ignored;
    for (const std::filesystem::path& path :
         std::filesystem::directory_iterator(ollama_folder(program), ignored)) {
        if (path.filename().string().starts_with(prefix)) paths += path.string() + '\n';
    }
    return paths;
}

// Every build of ggml has this text, for its failed assertions.
bool has_ggml_linked_in(const std::filesystem::path& program) {
    std::ifstream file(program, std::ios::binary);
    for (std::string piece; std::getline(file, piece, '\0');) {
        if (piece.find("GGML_ASSERT") != std::string::npos) return true;
    }
    return false;
}

}  // namespace

std::map<std::string, std::string> ask_host(const std::filesystem::path& program,
                                            const std::string& question) {
    plugin_library();  // a missing one throws here, where the user sees it
    preload_library();
    const Ollama ollama = ollama_kind(program);
    const auto prepare = [&] {
        for (const char* variable : kSettingVariables) unsetenv(variable);
        setenv("TILEWISE_DEVICES", "none", 1);  // so that a drop-in leaves the CPU as it is
        setenv(LAUNCH_INSPECT_VARIABLE, question.c_str(), 1);
        preload_plugin();
        if (ollama == Ollama::no) return;
        // As Ollama starts its runners.
        const char* earlier = std::getenv("LD_LIBRARY_PATH");
        setenv("LD_LIBRARY_PATH",
               text(ollama_folder(program).string(), earlier != nullptr ? text(":", earlier) : "").c_str(),
               1);
        if (ollama == Ollama::with_llama_server) return;
        const std::string libraries =
            ollama_libraries(program, "libggml-base") + ollama_libraries(program, "libggml-cpu");
        setenv(LAUNCH_INSPECT_LIBRARIES_VARIABLE, libraries.c_str(), 1);
    };
    const std::filesystem::path runner =
        ollama == Ollama::with_llama_server ? ollama_folder(program) / "llama-server" : program;
    // The argument is for a program that ignores the preload, and so reaches its main.
    std::istringstream lines(output_of({runner, "--version"}, kInspectionLimit, prepare));

    std::map<std::string, std::string> answers;
    for (std::string line; std::getline(lines, line);) {
        if (line.find("error while loading shared libraries") != std::string::npos)
            answers["obstacle"] = line;
        if (!line.starts_with(LAUNCH_ANSWER)) continue;
        line.erase(0, std::string_view(LAUNCH_ANSWER).size());
        const size_t space = line.find(' ');
        answers[line.substr(0, space)] = line.substr(space + 1);
    }
    return answers;
}

// An Ollama with its own ggml hides it from a preloaded library, and a wrapper may start either kind of host.
Doors doors_into(const std::filesystem::path& program, const HostVerdict& verdict) {
    const bool hides_ggml = ollama_kind(program) == Ollama::with_own_ggml;
    return {.preload = !hides_ggml, .backend_path = hides_ggml || verdict.kind == HostVerdict::Kind::wrapper};
}

bool has_drop_in(const HostVerdict& verdict) {
    std::error_code ignored;
    return !verdict.variant_folder.empty() &&
           std::filesystem::exists(verdict.variant_folder / LAUNCH_DROP_IN_FILE, ignored);
}

HostVerdict inspect_host(const std::filesystem::path& program) {
    using Kind = HostVerdict::Kind;
    const bool can_ask =
        linkage_of(program) == Linkage::dynamic_binary || ollama_kind(program) == Ollama::with_llama_server;
    std::map<std::string, std::string> answers;
    if (can_ask) answers = ask_host(program, "describe");
    if (!can_ask || answers.contains("no_ggml")) {
        if (linkage_of(program) == Linkage::script || !has_ggml_linked_in(program))
            return {Kind::wrapper, "it is not llama.cpp or Ollama itself"};
        return {Kind::declined,
                "it is a static program, with ggml linked into it; build it with -DBUILD_SHARED_LIBS=ON"};
    }
    // With file capabilities, which Ollama advises for Vulkan, a program ignores a preload. This one needs
    // none.
    if (answers.empty() && ollama_kind(program) == Ollama::with_own_ggml)
        return {Kind::served, "if it passes the probe when it loads a model", ollama_folder(program)};
    const bool served = answers.contains("served");
    answers.try_emplace("obstacle", "it does not start with a preloaded library");
    return {served ? Kind::served : Kind::declined, answers[served ? "served" : "obstacle"],
            std::filesystem::path(answers["cpu_variant"]).parent_path(), answers["features"],
            answers.contains("has_gpu")};
}

}  // namespace tilewise::cli
