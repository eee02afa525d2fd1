// The plugin's two entry points, and the decision whether to serve this host.

#include <tilewise/tilewise.h>

#include <cstdlib>
#include <sstream>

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

using Version = std::pair<int, int>;
constexpr Version kOldestKnown{0, 12};
constexpr Version kNewestKnown{0, 21};

// Returns the version of the backend interface to use. Throws UnknownHost.
int admit_host() {
    const std::string& name = host().version;
    Version version;
    char dot = 0;
    std::istringstream(name) >> version.first >> dot >> version.second;
    if (version < kOldestKnown) {
        throw UnknownHost(
            text("its ggml ", name, " is older than 0.12, and has a layout that tilewise does not know"));
    }
    // Known versions are probed too, because a fork of ggml may change the tables and keep the number.
    const ProbeResult probe = probe_host();
    if (probe.outcome == ProbeResult::Outcome::passed) return probe.api_version;
    if (probe.outcome == ProbeResult::Outcome::not_run && version <= kNewestKnown) return kApiVersions[0];
    throw UnknownHost(text("its ggml ", name, " did not pass the compatibility probe: ", probe.reason));
}

struct Decision {
    LaunchScore score = kScoreOff;
    int api_version = 0;
};

Decision decide() noexcept {
    Settings settings;
    try {
        settings = Settings::from_environment();
        const bool launched = std::getenv(LAUNCH_PLUGIN_VARIABLE) != nullptr;
        (launched ? add_to_stats_file_at_exit : write_stats_at_exit)(settings.stats_file());
        if (settings.allows_no_device()) {
            settings.log(LogLevel::info, "the plugin is off, as TILEWISE_DEVICES asks");
            return {};
        }
        const int api_version = admit_host();
        settings.log(LogLevel::info, text("serving ggml ", host().version));
        warn_of_missing_devices(settings);
        if (launched && settings.logs(LogLevel::warning)) say_at_exit_if_unused();
        return {may_run(settings, Op::attention) ? kScoreTakesAttention : kScoreIdle, api_version};
    } catch (const UnknownHost& error) {
        settings.log(LogLevel::warning, text("the plugin declines this program: ", error.what()));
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
