#include <tilewise/tilewise.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "backends/cpu/kernel_set.h"
#include "commands.h"
#include "core/error.h"
#include "measure/measure.h"
#include "schedule/devices.h"

namespace tilewise::cli {
namespace {

using measure::Measurement;
using Json = nlohmann::ordered_json;

constexpr int kBenchJsonVersion = 1;

double empty_share(const BlockCounts& blocks) {
    return static_cast<double>(blocks.empty) /
           static_cast<double>(blocks.empty + blocks.full + blocks.partial);
}

void print_heading(const BenchOptions& options, const Backend& backend) {
    const bool compares = options.run.techniques != Techniques{};
    const bool paged = options.cases[0].paging.page_size > 0;
    const std::string_view gpu = backend.status().description;
    std::printf("tilewise %s on %s (%s), %d threads\n", tilewise_version(),
                text(gpu.empty() ? "the " : "", backend.name()).c_str(),
                std::string(gpu.empty() ? cpu::best_kernels().name : gpu).c_str(),
                options.run.threads.count());
    if (!gpu.empty()) std::puts("The tensors are on the device, but the floor is the CPU's.");
    measure::warn_if_imitated(backend);
    std::printf("\n%-26s %9s %9s %9s %8s %8s%s%s\n", "case", "ms", "floor ms", "of floor", "skipped", "error",
                compares ? "     gain" : "", paged ? "     cost" : "");
}

void print_row(const measure::Case& shape, const Measurement& result) {
    std::printf("%-26s %9.3f %9.3f %9.2f %7.0f%% %8.0e", shape.name.c_str(), result.seconds * 1e3,
                result.floor_seconds * 1e3, result.share_of_floor, 100 * empty_share(result.report.blocks),
                result.accuracy.overall);
    if (result.gain) std::printf(" %7.2fx", *result.gain);
    if (result.cost) std::printf(" %7.2fx", *result.cost);
    std::puts(result.correct ? "" : "  WRONG");
    std::fflush(stdout);
}

void print_summary(const std::vector<measure::Case>& cases, const std::vector<Measurement>& results) {
    std::printf("\nShare of the floor, geometric mean:");
    for (size_t first = 0, end = 0; first < cases.size(); first = end) {
        double logs = 0;
        for (; end < cases.size() && cases[end].group() == cases[first].group(); ++end) {
            logs += std::log(results[end].share_of_floor);
        }
        std::printf("%s %s %.2f", first == 0 ? "" : ",", cases[first].group().c_str(),
                    std::exp(logs / static_cast<double>(end - first)));
    }
    std::puts("");
}

void print_legend(const Measurement& any) {
    std::puts(
        "\nfloor ms  the time that the visible keys' bytes or arithmetic need, at this CPU's measured peak\n"
        "of floor  floor ms over ms\n"
        "skipped   the block mask's empty blocks, for which neither K nor V is read\n"
        "error     relative, against float64");
    if (any.gain) std::puts("gain      how many times faster the case runs with nothing turned off");
    if (any.cost) {
        std::puts(
            "cost      the time over that with a contiguous cache, a tight page table, a tenth of the keys, "
            "or the "
            "batch's parts run apart");
    }
}

Json as_json(const measure::Case& shape, const Measurement& result) {
    const BlockCounts& blocks = result.report.blocks;
    Json json{{"name", shape.name},
              {"ms", result.seconds * 1e3},
              {"floor_ms", result.floor_seconds * 1e3},
              {"of_floor", result.share_of_floor},
              {"error", result.accuracy.overall},
              {"correct", result.correct},
              {"blocks", {{"hidden", blocks.empty}, {"clear", blocks.full}, {"mixed", blocks.partial}}}};
    if (shape.paging.page_size == 0) {
        json["shape"] = {{"heads", shape.heads},
                         {"kv_heads", shape.kv_heads},
                         {"head_size", shape.head_size},
                         {"queries", shape.queries},
                         {"keys", shape.keys},
                         {"type", info(shape.cache).name},
                         {"mask", measure::words_for(shape.mask)},
                         {"sinks", shape.sinks}};
    }
    if (result.gain) json["gain"] = *result.gain;
    if (result.cost) json["cost"] = *result.cost;
    return json;
}

// On a terminal, a line that the next output replaces. Elsewhere a table's rows are progress enough.
void show_progress(const BenchOptions& options, size_t index, bool done) {
    const bool terminal = isatty(STDERR_FILENO) != 0;
    if (done && terminal) std::fputs("\r\033[K", stderr);
    if (done || !(terminal || options.json)) return;
    std::fprintf(stderr, "[%zu/%zu] %s%s", index + 1, options.cases.size(), options.cases[index].name.c_str(),
                 terminal ? "" : "\n");
}

}  // namespace

int run_bench(const BenchOptions& options) {
    const Settings settings = Settings::from_environment();
    warn_of_missing_devices(settings);
    if (!may_run(settings, Op::attention))
        reject("TILEWISE_DEVICES and TILEWISE_OPS leave no device for attention");
    const std::vector<Placement> placements = available_backends();
    const auto allowed = [&](const Placement& placement) { return !obstacle_to(placement, settings); };
    Backend& backend = *std::find_if(placements.begin(), placements.end(), allowed)->backend;
    const measure::Floor floor(options.run.threads);
    if (!options.json) print_heading(options, backend);

    std::vector<Measurement> results;
    Json rows = Json::array();
    for (const measure::Case& shape : options.cases) {
        show_progress(options, results.size(), false);
        results.push_back(measure::time_case(shape, backend, options.run, floor, options.seconds));
        show_progress(options, results.size(), true);
        rows.push_back(as_json(shape, results.back()));
        if (!options.json) print_row(shape, results.back());
    }
    if (options.json) {
        const Json json{{"version", kBenchJsonVersion},
                        {"device", backend.name()},
                        {"imitated", measure::is_imitated(backend)},
                        {"instruction_set", cpu::best_kernels().name},
                        {"threads", options.run.threads.count()},
                        {"cases", rows}};
        std::puts(json.dump(2).c_str());
    } else {
        print_summary(options.cases, results);
        print_legend(results[0]);
    }
    const auto correct = [](const Measurement& result) { return result.correct; };
    return std::all_of(results.begin(), results.end(), correct) ? 0 : kExitFailure;
}

}  // namespace tilewise::cli
