// The planner's last step: cut the tiles' visible work into one equal share for each worker.
#pragma once

#include "plan/cpu/plan.h"

namespace tilewise {

enum class Splits {
    free,
    fixed,  // by each tile's own keys alone, so that its bits depend on nothing else
    none,
};

// Fills the plan's KV splits and shares. There are at most a few splits for each worker, so the partial
// results stay small however long the keys are.
void deal_kv_splits(const DeviceTraits& device, Splits splits, Plan& plan);

// Spreads a tile's KV splits evenly over its query block's keys.
void recut_kv_splits(const Tile& tile, Plan& plan);

// Moves blocks from the front of `rest` to a new KV split until that has about `keys`, and at least one.
KvSplit cut_front(const Plan& plan, const QueryBlock& q_block, KvSplit& rest, double keys);

}  // namespace tilewise
