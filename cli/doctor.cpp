#include <tilewise/tilewise.h>

#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "backends/cpu/cpu_backend.h"
#include "commands.h"
#include "core/error.h"
#include "hosts.h"
#include "inspection.h"
#include "launcher/launch.h"
#include "measure/accuracy.h"
#include "measure/workload.h"
#include "schedule/devices.h"
#include "schedule/self_test.h"

#ifdef TILEWISE_HAS_VULKAN
#include "backends/vulkan/vulkan_backend.h"
#endif

namespace tilewise::cli {
namespace {

void print_entry(std::string_view name, std::string_view detail) {
    std::cout << "  " << std::left << std::setw(11) << name << ' ' << detail << '\n' << std::flush;
}

// With the commonest cache. Other kinds of op are tested at their first use.
bool passes_self_test(Backend& backend, const Settings& settings) {
    const Tensor cache = without_data("k", Format::f16, {1, 1, 1, 128});
    const Attention like{.k = cache, .v = cache};
    const Verdict& verdict = self_test(backend, &like, settings);
    return !verdict.refusal && verdict.techniques == Techniques{};
}

bool test_devices(const Settings& settings) {
    std::cout << "\nDevices\n";
    bool passed = true;
    const std::vector<Placement> backends = available_backends();
    for (size_t index = 0; index < kDeviceNames.size(); ++index) {
        const auto device = static_cast<Device>(index);
        const auto placement = std::ranges::find(backends, device, &Placement::device);
        std::string detail;
        if (placement == backends.end()) {
            detail = "not in this build";
        } else if (!settings.allows(device)) {
            detail = "turned off by TILEWISE_DEVICES";
        } else if (const auto obstacle = obstacle_to(*placement, settings)) {
            detail = *obstacle;
        } else if (device == Device::cpu) {
            detail = text("available, ", Threads().count(), " threads");
        } else {
            const bool works = passes_self_test(*placement->backend, settings);
            passed = passed && works;
            detail = text("available, ", placement->backend->status().description, "; self-test ",
                          works ? "passed" : "FAILED");
        }
        print_entry(kDeviceNames[index], detail);
#ifdef TILEWISE_HAS_VULKAN
        if (device == Device::vulkan && !vulkan::is_matrix_tile_built())
            print_entry("",
                        "warning: this build has no cooperative-matrix kernel, so prefill cannot use a GPU's "
                        "matrix units; build with glslc 2023.5 or later");
#endif
    }
    return passed;
}

// Both tiles, with marks of every kind and splits, on every cache format. Returns the first failure.
std::optional<std::string> first_failure(Backend& backend) {
    for (const Format format : kCacheFormats) {
        for (const int64_t queries : {1, 40}) {
            const measure::Workload work = measure::make_workload(
                {"self-test", 8, 2, 64, queries, 700, {measure::Pattern::window, 500}, format, true});
            const Report report = run_one(backend, &work.op, {Threads(3), {}});
            if (report.rows_redone > 0 ||
                !measure::measure_accuracy(work.op, 64).within(measure::tolerance(work.op))) {
                return text(info(format).name, " with ", queries, " queries");
            }
        }
    }
    return std::nullopt;
}

bool test_instruction_sets() {
    std::cout << "\nInstruction sets\n";
    bool passed = true;
    for (const auto& [kernels, supported] : cpu::instruction_sets()) {
        if (!supported) {
            print_entry(kernels->name, "not on this processor");
            continue;
        }
        cpu::CpuBackend backend(*kernels);
        const std::optional<std::string> failure = first_failure(backend);
        passed = passed && !failure;
        print_entry(kernels->name,
                    text(failure ? text("self-test FAILED for ", *failure) : "self-test passed",
                         kernels == &cpu::best_kernels() ? "; in use" : ""));
    }
    return passed;
}

std::string standing_of(const HostVerdict& verdict) {
    if (verdict.kind == HostVerdict::Kind::declined) return text("not served: ", verdict.detail);
    if (verdict.kind == HostVerdict::Kind::wrapper)
        return text(verdict.detail, "; under `tilewise run`, one that it starts gets the plugin");
    if (!has_drop_in(verdict)) return text("served, ", verdict.detail);
    const auto bytes_of = [](const std::filesystem::path& path) {
        return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
    };
    const bool is_current =
        bytes_of(verdict.variant_folder / LAUNCH_DROP_IN_FILE) == bytes_of(plugin_library());
    return text("served, ", verdict.detail,
                is_current ? "; the drop-in is enabled"
                           : "; its drop-in is from another build, so run `tilewise enable` again");
}

void list_hosts(const std::vector<std::filesystem::path>& hosts) {
    std::cout << "\nHosts\n";
    for (const std::filesystem::path& host : hosts)
        print_entry(text(host.string(), ":"), standing_of(inspect_host(host)));
    if (hosts.empty()) std::cout << "  none on PATH; to look at one, run: tilewise doctor PROGRAM\n";
}

}  // namespace

int doctor(const std::vector<std::string>& programs) {
    const Settings settings = Settings::from_environment();
    const std::vector<std::filesystem::path> hosts = named_or_on_path(programs);
    std::cout << "tilewise " << tilewise_version() << '\n';
    const bool devices_work = test_devices(settings);
    const bool kernels_work = test_instruction_sets();
    list_hosts(hosts);
    return devices_work && kernels_work ? 0 : kExitFailure;
}

}  // namespace tilewise::cli
