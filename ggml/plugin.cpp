// The plugin's entry points, and the decision whether to serve this host.

#include <atomic>
#include <mutex>

#include "common/batch_hint.h"
#include "common/host.h"
#include "common/probe.h"
#include "common/wrap.h"
#include "launcher/drop_in.h"
#include "launcher/launch.h"
#include "launcher/usage.h"

namespace tilewise::ggml {
namespace {

struct Service {
    LaunchScore score = kScoreOff;
    Registry* cpu = nullptr;
};

// Another copy of the plugin, such as a drop-in, may have come first. It then does the work, and gets the
// hints.
std::atomic<void (*)(int64_t)> hint_function{set_programs_hint};

Service start_serving(Registry* (*find_cpu)()) {
    if (settings().allows_no_device()) {
        choose_stats_file(settings().stats_file());
        settings().log(LogLevel::info, "the plugin is off, as TILEWISE_DEVICES asks");
        return {};
    }
    const Dialect& dialect = host_dialect();
    Registry* cpu = find_cpu != nullptr ? find_cpu() : dialect.find_cpu();
    const Service service{may_run(settings(), Op::attention) ? kScoreTakesAttention : kScoreIdle, cpu};
    if (const auto first_copys = hint_function_of(cpu)) {
        hint_function = first_copys;
        return service;
    }
    choose_stats_file(settings().stats_file());
    probe_host(dialect, cpu);
    settings().log(LogLevel::info, text("serving ", dialect.host_name()));
    warn_of_missing_devices(settings());
    say_at_exit_if_unused();
    wrap_cpu(dialect, cpu, Policy(cpu));
    return service;
}

// Once for the process: Ollama loads the plugin again for each folder of libraries.
Service serve(Registry* (*find_cpu)() = nullptr) noexcept {
    static std::mutex mutex;
    static std::optional<Service> service;
    const std::lock_guard lock(mutex);
    try {
        if (!service) service = start_serving(find_cpu);
    } catch (const UnknownHost& error) {
        settings().log(LogLevel::warning, text("the plugin declines this program: ", error.what()));
        if (dynamic_cast<const NoCpuYet*>(&error) == nullptr) service.emplace();
    } catch (const std::exception& error) {
        print_message(text("the plugin is off: ", error.what()));
        service.emplace();
    }
    return service.value_or(Service{});
}

// It has no device. Always the same object, which is how a host knows not to register it twice.
Registry* own_registry(const Registry& cpu) {
    static Registry registry{
        .api_version = cpu.api_version,
        .name = [](Registry*) { return "tilewise"; },
        .device_count = [](Registry*) { return size_t{0}; },
        .device = [](Registry*, size_t) -> Device* { return nullptr; },
        .procedure =
            [](Registry*, const char* name) {
                return std::string_view(name) == kHintFunction ? reinterpret_cast<void*>(hint_function.load())
                                                               : nullptr;
            },
        .context = nullptr,
    };
    return &registry;
}

int score() {
    if (!is_drop_in()) return serve().score;
    return displaced_variant() ? displaced_variant()->score + 1 : 0;
}

// A drop-in hands the host its own CPU back end, wrapped or, if anything stands in the way, as it is.
Registry* start() {
    if (!is_drop_in()) return serve().score != kScoreOff ? own_registry(*serve().cpu) : nullptr;
    if (!displaced_variant()) return nullptr;
    serve(displaced_variant()->start);
    return displaced_variant()->start();
}

}  // namespace
}  // namespace tilewise::ggml

extern "C" TILEWISE_API int ggml_backend_score() { return tilewise::ggml::guarded(0, tilewise::ggml::score); }

extern "C" TILEWISE_API void* ggml_backend_init() {
    return tilewise::ggml::guarded<void*>(nullptr, tilewise::ggml::start);
}

extern "C" TILEWISE_API void ggml_backend_tilewise_set_batch_hint(int64_t tokens) {
    tilewise::ggml::hint_function.load()(tokens);
}
