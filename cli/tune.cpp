#include <cstdio>
#include <set>

#include "commands.h"
#include "common/matmul_table.h"
#include "core/error.h"
#include "hosts.h"
#include "inspection.h"
#include "measure/break_even.h"
#include "measure/measure.h"
#include "schedule/devices.h"
#include "schedule/tuning_file.h"

namespace tilewise::cli {
namespace {

TunedGpu measure_gpu(Backend& cpu, const Placement& gpu) {
    TunedGpu tuned{gpu.device, std::string(gpu.backend->status().description)};
    std::printf("%s (%s), beside %d threads of the cpu\n", std::string(name_of(gpu.device)).c_str(),
                tuned.description.c_str(), Threads().count());
    measure::warn_if_imitated(*gpu.backend);
    tuned.upload_bytes_per_second = measure::upload_bytes_per_second(*gpu.backend);
    std::printf(
        "Uploads run at %.1f GB/s. A q4_0 matmul of 4096 x 4096 from host memory takes:\n%8s %9s %9s\n",
        tuned.upload_bytes_per_second / 1e9, "tokens", "cpu ms", "gpu ms");
    tuned.min_batch = measure::break_even(
        measure::race_matmuls(cpu, *gpu.backend, Threads(), [](const measure::Race& race) {
            std::printf("%8lld %9.2f %9.2f\n", static_cast<long long>(race.tokens), race.cpu_seconds * 1e3,
                        race.gpu_seconds * 1e3);
            std::fflush(stdout);
        }));
    std::puts((tuned.min_batch ? text("The GPU wins from ", *tuned.min_batch, " tokens.")
                               : "The GPU wins at no batch size.")
                  .c_str());
    return tuned;
}

// With one token both sides wait for memory, and noise must not decide the tie.
constexpr double kMinDecodeSpeedup = 0.9;

TunedHost measure_host(const std::filesystem::path& program, const HostVerdict& verdict) {
    TunedHost tuned{std::string(cpu::best_kernels().name), verdict.cpu_features, {}};
    std::printf("%s (%s), on %d threads. Our %s matmul is this many times as fast:\n%8s %8s %8s  %s\n",
                program.c_str(), verdict.detail.c_str(), Threads().count(), tuned.kernels.c_str(), "weights",
                "prefill", "decode", "go to");
    for (const Format format : ggml::kMatmulFormats) {
        const std::string name(info(format).ggml_name);
        auto answers = ask_host(program, text("time ", name, " ", Threads().count()));
        if (answers.contains("decode")) {
            const double prefill = std::stod(answers["prefill"]);
            const double decode = std::stod(answers["decode"]);
            tuned.takes[name] = prefill > 1 && decode >= kMinDecodeSpeedup;
            std::printf("%8s %8.2f %8.2f  %s\n", name.c_str(), prefill, decode,
                        tuned.takes[name] ? "tilewise" : "ggml");
        } else {
            answers.try_emplace("obstacle", "it crashed or hung");
            std::printf("%8s was not timed, since %s\n", name.c_str(), answers["obstacle"].c_str());
        }
        std::fflush(stdout);
    }
    return tuned;
}

// Each returns whether it measured anything, and adds what stood in its way to `obstacles`.
bool tune_hosts(const std::vector<std::filesystem::path>& programs, std::vector<TunedHost>& hosts,
                std::string& obstacles) {
    if (programs.empty())
        obstacles += "; no llama.cpp or Ollama is on PATH, so name one: tilewise tune PROGRAM";
    bool timed_any = false;
    std::set<std::string> measured;  // programs of one build share their CPU back end
    for (const std::filesystem::path& program : programs) {
        const HostVerdict verdict = inspect_host(program);
        if (verdict.kind != HostVerdict::Kind::served) {
            obstacles += text("; ", program.string(), ": ", verdict.detail);
            continue;
        }
        if (!measured.insert(verdict.cpu_features).second) continue;
        TunedHost tuned = measure_host(program, verdict);
        if (tuned.takes.empty()) {
            obstacles += text("; ", program.string(), ": no format could be timed");
            continue;
        }
        timed_any = true;
        const auto earlier = std::ranges::find_if(hosts, [&](const TunedHost& host) {
            return host.kernels == tuned.kernels && host.ggml_features == tuned.ggml_features;
        });
        if (earlier != hosts.end()) {
            tuned.takes.merge(earlier->takes);  // for the formats that could not be timed now
            hosts.erase(earlier);
        }
        hosts.push_back(tuned);
    }
    return timed_any;
}

bool tune_gpus(const Settings& settings, std::vector<TunedGpu>& gpus, std::string& obstacles) {
    const std::vector<Placement> backends = available_backends();
    Backend& cpu = *std::ranges::find(backends, Device::cpu, &Placement::device)->backend;
    bool measured = false;
    for (const Placement& gpu : backends) {
        if (gpu.device == Device::cpu) continue;
        if (const auto obstacle = obstacle_to(gpu, settings)) {
            obstacles += text("; ", name_of(gpu.device), ": ", *obstacle);
            continue;
        }
        std::erase_if(gpus, [&](const TunedGpu& earlier) { return earlier.device == gpu.device; });
        gpus.push_back(measure_gpu(cpu, gpu));
        measured = true;
    }
    return measured;
}

}  // namespace

int tune(const std::vector<std::string>& programs) {
    const Settings settings = Settings::from_environment();
    Tuning tuning = read_tuning(settings);
    std::string obstacles;
    // Hosts first, since their processes are forked, and a GPU's driver starts threads.
    const bool measured_a_host = tune_hosts(named_or_on_path(programs), tuning.hosts, obstacles);
    if (!programs.empty() && !obstacles.empty())
        print_message(text("not every program was measured", obstacles));
    if (!tune_gpus(settings, tuning.gpus, obstacles) && !measured_a_host)
        throw std::runtime_error(
            text("there is no host and no GPU to measure, so nothing is stored", obstacles));
    write_tuning(tuning);
    std::printf("Stored in %s\n", tuning_path().c_str());
    return 0;
}

}  // namespace tilewise::cli
