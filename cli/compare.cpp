// `tilewise compare`: the user's own llama-bench, with and without the plugin, in turns.

#include <fcntl.h>

#include <cstdio>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "commands.h"
#include "core/error.h"
#include "hosts.h"
#include "inspection.h"
#include "measure/measure.h"
#include "schedule/settings.h"

namespace tilewise::cli {
namespace {

constexpr int kComparisonVersion = 1;
constexpr std::chrono::hours kLongestRun{24};
constexpr std::string_view kTallyStart = "tilewise: took ";
constexpr std::array<const char*, 2> kStages{"prompt", "generation"};

// On a CPU, stock is often faster without flash attention, so the baseline is the better of its two modes.
struct Side {
    const char* name;
    bool has_plugin;
    bool flash_attention;
    std::array<std::vector<double>, kStages.size()> speeds{};  // tokens a second, by round
    std::string tally;
    std::string failure;
};

std::vector<std::string> bench_beside(const std::filesystem::path& place) {
    if (real_name(place).starts_with("llama-bench")) return {place};
    const std::filesystem::path folder =
        std::filesystem::is_directory(place) ? place : std::filesystem::canonical(place).parent_path();
    if (std::filesystem::exists(folder / "llama-bench")) return {folder / "llama-bench"};
    if (real_name(place) == "llama") return {place, "bench"};
    return {};
}

std::vector<std::string> find_bench(const std::string& program) {
    if (!program.empty()) {
        const std::optional<std::filesystem::path> found = find_program(program);
        if (!found && !std::filesystem::is_directory(program)) reject("--program: cannot find ", program);
        std::vector<std::string> bench = bench_beside(found.value_or(program));
        if (bench.empty()) reject("--program: there is no llama-bench at ", program);
        return bench;
    }
    for (const std::filesystem::path& host : named_or_on_path({})) {
        if (std::vector<std::string> bench = bench_beside(host); !bench.empty()) return bench;
    }
    reject("--program: llama.cpp's llama-bench is not on PATH, so give its path");
}

std::string model_argument(const std::string& model) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(model, ignored)) reject("model: there is no file ", model);
    std::string magic(4, '\0');
    std::ifstream file(model, std::ios::binary);
    if (!file) reject("model: cannot read ", model);
    if (!file.read(magic.data(), 4) || magic != "GGUF") reject("model: ", model, " is not a GGUF file");
    // llama-bench would take a comma for the start of another model.
    if (model.find(',') != std::string::npos) return text("/proc/self/fd/", open(model.c_str(), O_RDONLY));
    return model;
}

void run_round(std::vector<std::string> command, Side& side) {
    command.insert(command.end(), {"-fa", side.flash_attention ? "1" : "0"});
    const std::string output = output_of(command, kLongestRun, [&] {
        unsetenv("TILEWISE_STATS");
        setenv("TILEWISE_LOG", "warning", 1);
        if (side.has_plugin) return preload_plugin();
        setenv("TILEWISE_DEVICES", "none", 1);  // a drop-in, or the user's own LD_PRELOAD, must stay off too
    });
    std::array<std::vector<double>, kStages.size()> found;
    std::string last_words;
    std::istringstream lines(output);
    for (std::string line; std::getline(lines, line);) {
        const auto row = nlohmann::json::parse(line, nullptr, false);
        if (row.is_object() && row.contains("avg_ts")) {
            found[row.value("n_prompt", 0) > 0 ? 0 : 1].push_back(row["avg_ts"].get<double>());
        } else if (line.starts_with(kTallyStart)) {
            side.tally = line.substr(kTallyStart.size());
        } else if (!line.empty() && (line.find("error") != std::string::npos ||
                                     last_words.find("error") == std::string::npos)) {
            last_words = line;
        }
    }
    if (found[0].size() > 1 || found[1].size() > 1)
        reject(
            "flags: they make llama-bench run several tests; give one value each, and no -p, -n, -t, -m or "
            "-fa");
    if (found[0].empty() || found[1].empty()) {
        side.failure = text("llama-bench failed (", side.name,
                            "): ", last_words.empty() ? "it printed nothing" : last_words);
        return;
    }
    if (side.tally.empty() == side.has_plugin)
        throw std::runtime_error(side.has_plugin ? text("the plugin was not used: ", last_words)
                                                 : "stock ran with the plugin");
    for (size_t stage = 0; stage < kStages.size(); ++stage) side.speeds[stage].push_back(found[stage][0]);
}

// The plugin's side is the last.
std::vector<Side> run_in_turns(const std::vector<std::string>& command, int rounds) {
    std::vector<Side> sides{{"stock, flash attention on", false, true},
                            {"stock, flash attention off", false, false},
                            {"tilewise", true, true}};
    for (int round = 0; round < rounds; ++round) {
        for (size_t turn = 0; turn < sides.size(); ++turn) {
            Side& side = sides[(round + turn) % sides.size()];
            std::fprintf(stderr, "Round %d of %d: %s\n", round + 1, rounds, side.name);
            run_round(command, side);
            // Stock cannot do without flash attention if V is quantized.
            if (!side.failure.empty() && (side.flash_attention || round > 0))
                throw std::runtime_error(side.failure);
        }
        std::erase_if(sides, [](const Side& side) { return !side.failure.empty(); });
    }
    return sides;
}

nlohmann::ordered_json summarize(const std::vector<Side>& sides, size_t stage, int64_t tokens) {
    const auto speed_of = [&](const Side& side) { return measure::median(side.speeds[stage]); };
    const Side& ours = sides.back();
    const Side& stock = *std::ranges::max_element(sides.begin(), sides.end() - 1, {}, speed_of);
    std::vector<double> ratios(ours.speeds[stage].size());
    std::ranges::transform(ours.speeds[stage], stock.speeds[stage], ratios.begin(), std::divides());
    return {{"stage", kStages[stage]},
            {"tokens", tokens},
            {"stock_tokens_per_second", speed_of(stock)},
            {"stock_flash_attention", stock.flash_attention},
            {"tilewise_tokens_per_second", speed_of(ours)},
            {"ratio", measure::median(ratios)},
            {"ratio_min", std::ranges::min(ratios)},
            {"ratio_max", std::ranges::max(ratios)}};
}

void print_table(const nlohmann::ordered_json& report) {
    std::printf("\ntilewise took %s\n\n%-18s %10s %10s %7s  %s\n", report["took"].get<std::string>().c_str(),
                "tokens a second", "stock", "tilewise", "ratio", "spread");
    for (const auto& row : report["results"]) {
        std::printf("%-18s %10.1f %10.1f %7.2f  %.2f to %.2f\n",
                    text(row["stage"].get<std::string>(), " of ", row["tokens"].get<int64_t>()).c_str(),
                    row["stock_tokens_per_second"].get<double>(),
                    row["tilewise_tokens_per_second"].get<double>(), row["ratio"].get<double>(),
                    row["ratio_min"].get<double>(), row["ratio_max"].get<double>());
    }
    std::puts(
        "\nMedians over the rounds. Stock is the faster of flash attention on and off. The spread is from "
        "the lowest\n"
        "round's ratio to the highest's.");
}

}  // namespace

int compare(const CompareOptions& options) {
    if (Settings::from_environment().allows_no_device()) reject("TILEWISE_DEVICES: it turns the plugin off");
    const std::string model = model_argument(options.model);
    std::vector<std::string> command = find_bench(options.program);
    const std::string program = command[0];
    const HostVerdict verdict = inspect_host(program);
    if (verdict.kind == HostVerdict::Kind::declined)
        throw std::runtime_error(text("the plugin cannot be used in ", program, ": ", verdict.detail));
    std::fprintf(stderr, "Timing %s in %s\n", options.model.c_str(), program.c_str());

    command.insert(command.end(), options.flags.begin(), options.flags.end());
    command.insert(command.end(), {"-m", model, "-p", text(options.prompt), "-n", text(options.generate),
                                   "-r", "1", "-o", "jsonl"});
    if (options.threads > 0) command.insert(command.end(), {"-t", text(options.threads)});
    const std::vector<Side> sides = run_in_turns(command, options.rounds);

    const nlohmann::ordered_json report{
        {"version", kComparisonVersion},
        {"model", options.model},
        {"program", program},
        {"rounds", options.rounds},
        {"took", sides.back().tally},
        {"results", {summarize(sides, 0, options.prompt), summarize(sides, 1, options.generate)}}};
    if (options.json) {
        std::cout << report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
    } else {
        print_table(report);
    }
    return 0;
}

}  // namespace tilewise::cli
