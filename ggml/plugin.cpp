// The plugin's entry points, and the decision whether to serve this host.

#include <tilewise/tilewise.h>

#include <cstdlib>

#include "admission.h"
#include "batch_hint.h"
#include "core/error.h"
#include "host.h"
#include "launch.h"
#include "probe.h"
#include "schedule/devices.h"
#include "schedule/stats.h"
#include "tables.h"
#include "usage.h"

namespace tilewise::ggml {
namespace {

struct Decision {
    LaunchScore score = kScoreOff;
    int api_version = 0;
};

Decision decide() noexcept {
    Settings settings;
    try {
        settings = Settings::from_environment();
        write_stats_at_exit(settings.stats_file());
        if (settings.allows_no_device()) {
            settings.log(LogLevel::info, "the plugin is off, as TILEWISE_DEVICES asks");
            return {};
        }
        const auto [api_version, host_name] = admit_host();
        settings.log(LogLevel::info, text(LAUNCH_SERVING, host_name));
        warn_of_missing_devices(settings);
        const bool launched = std::getenv(LAUNCH_PLUGIN_VARIABLE) != nullptr;
        if (launched && settings.logs(LogLevel::warning)) say_at_exit_if_unused();
        return {may_run(settings, Op::attention) ? kScoreTakesAttention : kScoreIdle, api_version};
    } catch (const UnknownHost& error) {
        settings.log(LogLevel::warning, text(LAUNCH_DECLINING, error.what()));
    } catch (const std::exception& error) {
        settings.log(LogLevel::error, text("the plugin is off: ", error.what()));
    }
    return {};
}

Decision decision() {
    if (api_version_on_trial() != 0) return {kScoreTakesAttention, api_version_on_trial()};
    static const Decision decided = decide();
    return decided;
}

}  // namespace
}  // namespace tilewise::ggml

extern "C" TILEWISE_API int ggml_backend_score() { return tilewise::ggml::decision().score; }

extern "C" TILEWISE_API void* ggml_backend_init() {
    const auto [score, api_version] = tilewise::ggml::decision();
    return score == kScoreOff ? nullptr : tilewise::ggml::registry(api_version);
}

extern "C" TILEWISE_API void ggml_backend_tilewise_set_batch_hint(int64_t tokens) {
    tilewise::ggml::set_programs_hint(tokens);
}

void* tilewise::ggml::public_procedure(const char* name) {
    if (std::string_view(name) == "ggml_backend_tilewise_set_batch_hint")
        return reinterpret_cast<void*>(ggml_backend_tilewise_set_batch_hint);
    return nullptr;
}
