// Ollama links ggml into its program, but its CPU libraries bring a second, shared copy of the same source.
// That is the one that the plugin calls and probes.

#include "admission.h"

#include "core/error.h"
#include "ollama/abi.h"
#include "ollama/cpu_device.h"
#include "probe.h"
#include "tables.h"

namespace tilewise::ggml {
namespace {

void try_host(const TrialApi& api) {
    Device* cpu = cpu_device();
    require(api.backend_dev_backend_reg(cpu) == cpu->registry, "its device table differs");
    require(cpu->registry->api_version == kApiVersion, "its backend interface has an unknown version");
    Backend* plain = api.start_on_one_thread(cpu);
    require(plain->device == cpu, "its backend table differs");
    put_on_trial(kApiVersion);
    registry(kApiVersion);
    compare_attention(api, api.start_on_one_thread(cpu), plain);
}

}  // namespace

// Ollama's ggml has no version number, so only a probe that passes will do.
Admission admit_host() {
    try {
        host_symbol("ggml_backend_sched_set_batch_size");
    } catch (const UnknownHost& error) {
        throw UnknownHost(text("this build of the plugin is for Ollama 0.24, but ", error.what()));
    }
    host();  // throws if a function is missing
    const ProbeResult probe = probe_host(try_host);
    if (probe.outcome != ProbeResult::Outcome::passed)
        throw UnknownHost(text("its ggml did not pass the probe for Ollama 0.24's tables: ", probe.reason));
    return {probe.api_version, "Ollama's ggml"};
}

}  // namespace tilewise::ggml
