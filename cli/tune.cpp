#include <cstdio>

#include "bench/break_even.h"
#include "bench/measure.h"
#include "commands.h"
#include "core/error.h"
#include "schedule/devices.h"
#include "schedule/tuning_file.h"

namespace tilewise::cli {
namespace {

TunedGpu measure(Backend& cpu, const Placement& gpu) {
    TunedGpu tuned{gpu.device, std::string(gpu.backend->status().description)};
    std::printf("%s (%s), beside %d threads of the cpu\n", std::string(name_of(gpu.device)).c_str(),
                tuned.description.c_str(), Threads().count());
    bench::warn_if_imitated(*gpu.backend);
    tuned.upload_bytes_per_second = bench::upload_bytes_per_second(*gpu.backend);
    std::printf(
        "Uploads run at %.1f GB/s. A q4_0 product of 4096 x 4096 from host memory takes:\n%8s %9s %9s\n",
        tuned.upload_bytes_per_second / 1e9, "tokens", "cpu ms", "gpu ms");
    tuned.min_batch =
        bench::break_even(bench::race_products(cpu, *gpu.backend, Threads(), [](const bench::Race& race) {
            std::printf("%8lld %9.2f %9.2f\n", static_cast<long long>(race.tokens), race.cpu_seconds * 1e3,
                        race.gpu_seconds * 1e3);
            std::fflush(stdout);
        }));
    std::puts((tuned.min_batch ? text("The GPU wins from ", *tuned.min_batch, " tokens.")
                               : "The GPU wins at no batch size.")
                  .c_str());
    return tuned;
}

}  // namespace

int tune() {
    const Settings settings = Settings::from_environment();
    const std::vector<Placement> backends = available_backends();
    Backend& cpu = *std::ranges::find(backends, Device::cpu, &Placement::device)->backend;
    std::vector<TunedGpu> gpus = read_tuning(settings);
    std::string obstacles;
    bool measured = false;
    for (const Placement& gpu : backends) {
        if (gpu.device == Device::cpu) continue;
        if (const auto obstacle = obstacle_to(gpu, settings)) {
            obstacles += text("; ", name_of(gpu.device), ": ", *obstacle);
            continue;
        }
        std::erase_if(gpus, [&](const TunedGpu& earlier) { return earlier.device == gpu.device; });
        gpus.push_back(measure(cpu, gpu));
        measured = true;
    }
    if (!measured)
        throw std::runtime_error(text("there is no GPU to measure, so nothing is stored", obstacles));
    write_tuning(gpus);
    std::printf("Stored in %s\n", tuning_path().c_str());
    return 0;
}

}  // namespace tilewise::cli
