// The planner's last step: cut the tiles' visible work into one equal share for each worker.
#pragma once

#include "plan/plan.h"

namespace tilewise {

// Fills the plan's spans and shares. There are at most a few splits for each worker, so the partial
// results stay small however long the keys are.
void deal_spans(const DeviceTraits& device, bool allow_splits, Plan& plan);

// Moves blocks from the front of `rest` to a new span until that has about `keys`, and at least one.
Span cut_front(const Plan& plan, const Band& band, Span& rest, double keys);

}  // namespace tilewise
