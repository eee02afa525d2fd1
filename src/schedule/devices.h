// The back ends of this build, and which of them the settings leave open.
#pragma once

#include <vector>

#include "backends/backend.h"
#include "schedule/settings.h"

namespace tilewise {

struct Placement {
    Device device;
    std::unique_ptr<Backend> backend;
    bool needs_self_test = false;
};

// The preferred one first. None has touched its device yet.
std::vector<Placement> available_backends();

// Why a back end cannot be used at all, or nothing if it can.
std::optional<std::string> obstacle_to(const Placement& placement, const Settings& settings);

// For each back end that TILEWISE_DEVICES names, and that cannot be used.
void warn_of_missing_devices(const Settings& settings);

// Whether some back end may take this kind of op.
bool may_run(const Settings& settings, Op op);

}  // namespace tilewise
