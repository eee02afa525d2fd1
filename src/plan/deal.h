// The planner's last step: cut the tiles' visible work into one equal share for each worker.
#pragma once

#include "plan/plan.h"

namespace tilewise {

// Fills the plan's spans and shares. A tile is split only where a share ends inside it, so there are fewer
// cuts than workers, and the partial results stay small however long the keys are.
void deal_spans(const DeviceTraits& device, bool allow_splits, Plan& plan);

}  // namespace tilewise
