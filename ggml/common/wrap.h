// Wraps the host's CPU back end. The plugin offers no device, so the host schedules, offloads and threads
// exactly as it does alone.
#pragma once

#include <functional>

#include "common/dialect.h"
#include "common/policy.h"

namespace tilewise::ggml {

constexpr const char* kHintFunction = "ggml_backend_tilewise_set_batch_hint";

// Gives a Guest to each CPU back end that is started from now on. Call it once, and only after the probe.
void wrap_cpu(const Dialect& dialect, Registry* cpu, const Policy& policy);

// The hint function of the copy of the plugin that has wrapped this CPU, or null if none has.
void (*hint_function_of(Registry* cpu))(int64_t);

// `call_original` gets the host's own graph_compute.
Status compute_with_guest(Backend* backend, Graph* split, int64_t hosts_hint,
                          const std::function<Status(void* original)>& call_original) noexcept;

// For the probe. Throws UnknownHost unless each entry that would be replaced is a function of the CPU's
// library.
void check_tables(Registry* cpu, Backend* unwrapped);

// For the probe too: how often the host has asked through the replaced supports_op.
int64_t questions_about_ops();

}  // namespace tilewise::ggml
