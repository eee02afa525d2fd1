// Tries the plugin in a forked copy of the host before the host itself depends on it.
#pragma once

#include <string>

namespace tilewise::ggml {

struct ProbeResult {
    enum class Outcome { passed, failed, not_run };

    Outcome outcome;
    int api_version = 0;  // the one that the host took
    std::string reason;   // if it did not pass
};

ProbeResult probe_host();

// In the probe's child, the version that is being offered to the host. Otherwise zero.
int api_version_on_trial();

}  // namespace tilewise::ggml
