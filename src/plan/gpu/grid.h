// Chooses the launches of an attention on a device that deals its own KV splits. It reads no length of a key.
#pragma once

#include "plan/cpu/plan.h"
#include "plan/gpu/tiling.h"

namespace tilewise {

// What the planner knows of one kernel.
struct TileShape {
    TileKind kind = TileKind::prefill;
    int rows = 1;
    int slices = 1;              // of V's columns, each of which is a tile of its own
    int step_keys = kBlockKeys;  // a power of two
    int max_waves = 1;
    int max_splits = 1;
};

struct Grid {
    size_t shape = 0;  // which of those given
    Tiling tiling;

    // For any lengths that the tensors can hold.
    int64_t max_kv_splits = 0;
    int64_t max_partial_states = 0;
};

// `shapes` rise in height. Each sequence gets the lowest that holds its rows, or else the last.
std::vector<Grid> plan_grids(const Attention& op, std::span<const TileShape> shapes, int processors,
                             Techniques techniques);

}  // namespace tilewise
