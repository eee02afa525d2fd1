// Tries the plugin in a forked copy of the host before the host itself depends on it.
#pragma once

#include <string>

#include "trial_api.h"

namespace tilewise::ggml {

struct ProbeResult {
    enum class Outcome { passed, failed, not_run };

    Outcome outcome;
    int api_version = 0;  // the one that the host took
    std::string reason;   // if it did not pass
};

// `trial` runs in the child, and fails by throwing UnknownHost, crashing or hanging.
ProbeResult probe_host(void (*trial)(const TrialApi&));

// In the probe's child, the version that is being offered to the host. Otherwise zero.
int api_version_on_trial();

void put_on_trial(int api_version);

// A trial's last step: runs an attention on both, the plugin's through the host's scheduler, and frees
// `ours`.
void compare_attention(const TrialApi& api, Backend* ours, Backend* cpu);

}  // namespace tilewise::ggml
