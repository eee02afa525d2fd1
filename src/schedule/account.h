// Counts what has run for the stats, and logs it with its reasons.
#pragma once

#include "schedule/placer.h"

namespace tilewise {

void account_for_op(const Settings& settings, const Task& task, const Decision& decision);

// For the run between two readings of a GPU's traffic.
void account_for_run(const Settings& settings, Device device, const Run& run, Traffic before, Traffic after);

// Why a run of this many tokens may or may not be replayed.
std::string replay_rule(int64_t batch);

}  // namespace tilewise
