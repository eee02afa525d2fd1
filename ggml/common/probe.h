// Tries the plugin in a forked copy of the host before the host itself depends on it. ggml's tables are
// private, and have changed without a new version number, so every host is probed.
#pragma once

#include "common/dialect.h"

namespace tilewise::ggml {

// Throws UnknownHost unless the CPU back end gives the same results wrapped as unwrapped, with the plugin
// doing the work. This process is not changed.
void probe_host(const Dialect& dialect, Registry* cpu);

}  // namespace tilewise::ggml
