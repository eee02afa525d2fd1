#include <tilewise/tilewise.h>

#include <CLI/CLI.hpp>

#include "commands.h"
#include "core/error.h"
#include "core/ops/attention.h"
#include "schedule/settings.h"

namespace tilewise::cli {
namespace {

// The flags that bench and explain share.
class WorkFlags {
public:
    void add_to(CLI::App& command) {
        command.add_option("--threads", threads_, "Threads; by default, one for each processor")
            ->check(CLI::Range(1, kMaxThreads));
        command.add_flag("--no-marking", no_block_mask_, "Treat every block of the mask as partial");
        command.add_flag("--no-low-tile", no_decode_kernel_, "Use the prefill kernel for few rows too");
        command.add_flag("--no-splits", no_splits_, "Never share a tile's keys among threads");

        CLI::App& shape = *command.add_option_group("A shape of your own", "In place of the built-in cases");
        const CLI::Range count(int64_t{1}, int64_t{1} << 24);
        const CLI::Range size(int64_t{1}, kMaxHeadSize);
        shape.add_option("--heads", custom_.heads, "Query heads")->check(size)->capture_default_str();
        shape.add_option("--kv-heads", custom_.kv_heads, "KV heads")->check(size)->capture_default_str();
        shape.add_option("--head-size", custom_.head_size, "Head size")->check(size)->capture_default_str();
        shape.add_option("--queries", custom_.queries, "Tokens in the batch")
            ->check(count)
            ->capture_default_str();
        shape.add_option("--keys", custom_.keys, "Cells in the cache")->check(count)->capture_default_str();
        shape.add_option("--mask", mask_, "none, causal, blocks, window:N, slots:N or interleaved:N")
            ->capture_default_str();
        shape.add_option("--type", type_, "The cache's type, such as f16 or q8_0")->capture_default_str();
        command.add_option(
            "case", filter_,
            "A built-in case, a group, or a part of their names; paged, wide, serving and long ones "
            "run only if named");
        shape_flags_ = &shape;
    }

    RunOptions run_options() const {
        return {Threads(threads_), {!no_block_mask_, !no_decode_kernel_, !no_splits_}};
    }
    bool names_cases() const { return !filter_.empty(); }

    std::vector<measure::Case> cases() const {
        if (shape_flags_->count_all() == 0) return matching_cases();
        if (names_cases()) reject("case: give either a built-in case or a shape of your own, not both");
        return {custom_case()};
    }

    measure::Case custom_case() const {
        measure::Case shape = custom_;
        shape.mask = measure::parse_mask("--mask", mask_);
        shape.cache = cache_format();
        if (shape.heads % shape.kv_heads != 0) {
            reject("--kv-heads: ", shape.kv_heads, " does not divide --heads, which is ", shape.heads);
        }
        if (shape.head_size % info(shape.cache).block_values != 0) {
            reject("--head-size: ", type_, " needs a multiple of ", info(shape.cache).block_values);
        }
        constexpr int64_t kMaxValues = int64_t{1} << 30;
        if (std::max({shape.queries * shape.keys, shape.queries * shape.heads * shape.head_size,
                      shape.keys * shape.kv_heads * shape.head_size}) > kMaxValues) {
            reject("--queries and --keys: a tensor would have more than ", kMaxValues, " values");
        }
        return shape;
    }

private:
    Format cache_format() const {
        std::string names;
        for (const Format format : kCacheFormats) {
            if (info(format).name == type_) return format;
            names += text(" ", info(format).name);
        }
        reject("--type: \"", type_, "\" is not one of", names);
    }

    std::vector<measure::Case> matching_cases() const {
        std::string names;
        for (const auto suite : {measure::builtin_cases(), measure::paged_cases()}) {
            std::vector<measure::Case> in_group;
            std::vector<measure::Case> found;
            for (const measure::Case& shape : suite) {
                if (shape.name == filter_) return {shape};
                if (shape.group() == filter_) in_group.push_back(shape);
                if (shape.name.find(filter_) != std::string::npos) found.push_back(shape);
                names += text("\n  ", shape.name);
            }
            if (!in_group.empty()) return in_group;
            if (!found.empty()) return found;
        }
        reject("case: no name contains \"", filter_, "\". The cases are:", names);
    }

    int threads_ = 0;
    bool no_block_mask_ = false;
    bool no_decode_kernel_ = false;
    bool no_splits_ = false;
    measure::Case custom_{"custom", 32, 8, 128, 512, 4096};
    std::string mask_ = "causal";
    std::string type_ = "f16";
    std::string filter_;
    const CLI::App* shape_flags_ = nullptr;
};

int explain_one(const WorkFlags& flags, int64_t batch_hint) {
    const std::vector<measure::Case> cases = flags.cases();
    if (cases.size() > 1 && flags.names_cases()) {
        reject("case: that matches ", cases.size(), " cases, such as ", cases[0].name, " and ",
               cases[1].name);
    }
    return explain(cases.size() == 1 ? cases[0] : flags.custom_case(), flags.run_options(), batch_hint);
}

const CLI::App& add_compare_command(CLI::App& app, CompareOptions& options) {
    CLI::App& command =
        *app.add_subcommand("compare", "Time a model in your llama.cpp, with and without tilewise");
    const CLI::Range tokens(int64_t{1}, int64_t{1} << 20);
    command.add_option("model", options.model, "A GGUF file")->required();
    command.add_option("flags", options.flags, "After --, more flags for llama-bench");
    command.add_option("--program", options.program,
                       "llama-bench, a program beside it, or their folder; by default, from PATH");
    command.add_option("--prompt", options.prompt, "Tokens in the prompt")
        ->check(tokens)
        ->capture_default_str();
    command.add_option("--generate", options.generate, "Tokens to generate")
        ->check(tokens)
        ->capture_default_str();
    command.add_option("--rounds", options.rounds, "How often each side runs")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    command.add_option("--threads", options.threads, "Threads; by default, as llama.cpp chooses")
        ->check(CLI::Range(1, kMaxThreads));
    command.add_flag("--json", options.json, "Print JSON instead of a table");
    return command;
}

int dispatch(int argc, char** argv) {
    // Everything after `run` belongs to the program, so it does not go through the parser.
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() > 1 && words[0] == "run" && words[1] != "-h" && words[1] != "--help") {
        return run_program({words.begin() + (words[1] == "--" ? 2 : 1), words.end()});
    }

    CLI::App app("Faster attention for LLM inference.", "tilewise");
    app.set_version_flag("--version", text("tilewise ", tilewise_version()));
    app.require_subcommand(0, 1);

    std::vector<std::string> programs;
    CLI::App& run = *app.add_subcommand("run", "Start a llama.cpp program or Ollama with the plugin in use");
    run.add_option("command", programs, "The program and its arguments")->required();

    std::string host;
    const auto add_host_command = [&](const char* name, const char* description) -> const CLI::App& {
        CLI::App& command = *app.add_subcommand(name, description);
        command.add_option("program", host, "A llama.cpp program, or ollama")->required();
        return command;
    };
    const CLI::App& enable_command =
        add_host_command("enable", "Put the plugin beside a program, so that it needs no prefix");
    const CLI::App& disable_command = add_host_command("disable", "Take away what `enable` put there");
    const CLI::App& env_command =
        add_host_command("env", "Print the variables that give a program the plugin");

    CompareOptions comparison;
    const CLI::App& compare_command = add_compare_command(app, comparison);

    WorkFlags bench_flags;
    BenchOptions bench;
    CLI::App& bench_command =
        *app.add_subcommand("bench", "Check and time attention at the shapes of real models");
    bench_flags.add_to(bench_command);
    bench_command.add_option("--seconds", bench.seconds, "How long to time each case")->capture_default_str();
    bench_command.add_flag("--json", bench.json, "Print JSON instead of a table");

    WorkFlags explain_flags;
    CLI::App& explain_command =
        *app.add_subcommand("explain", "Draw a mask's block map, and give the plan and its reasons");
    explain_flags.add_to(explain_command);
    int64_t batch_hint = kUnknownBatch;
    explain_command.add_option("--batch-hint", batch_hint, "The tokens in the step, or -1 for unknown")
        ->check(CLI::Range(kUnknownBatch, kMaxLength))
        ->capture_default_str();

    CLI::App& tune_command = *app.add_subcommand(
        "tune", "Measure and store which weights tilewise multiplies faster than ggml, and when a GPU wins");
    tune_command.add_option("programs", programs, "Hosts to measure in, in place of those on PATH");

    CLI::App& doctor_command =
        *app.add_subcommand("doctor", "List devices, instruction sets and hosts, and self-test");
    doctor_command.add_option("programs", programs, "Hosts to look at, in place of those on PATH");

    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : kExitUsage;
    }
    if (bench_command.parsed()) {
        if (!(bench.seconds >= 0 && bench.seconds <= 3600)) reject("--seconds: must be 0 to 3600");
        bench.cases = bench_flags.cases();
        bench.run = bench_flags.run_options();
        return run_bench(bench);
    }
    if (enable_command.parsed()) return enable(host);
    if (disable_command.parsed()) return disable(host);
    if (env_command.parsed()) return print_env(host);
    if (compare_command.parsed()) return compare(comparison);
    if (explain_command.parsed()) return explain_one(explain_flags, batch_hint);
    if (tune_command.parsed()) return tune(programs);
    if (doctor_command.parsed()) return doctor(programs);
    std::cerr << app.help();
    return kExitUsage;
}

}  // namespace
}  // namespace tilewise::cli

int main(int argc, char** argv) {
    try {
        return tilewise::cli::dispatch(argc, argv);
    } catch (const tilewise::InvalidArgument& error) {
        tilewise::print_message(error.what());
        return tilewise::cli::kExitUsage;
    } catch (const std::bad_alloc&) {
        tilewise::print_message("out of memory");
    } catch (const std::exception& error) {
        tilewise::print_message(error.what());
    }
    return tilewise::cli::kExitFailure;
}
