#pragma once

#include "plan/plan.h"

namespace tilewise {

// A pure function of its inputs, which reads no tensor's data. It overwrites `plan`, keeping its memory.
void make_plan(const Attention& op, const MaskMap& map, const DeviceTraits& device, Techniques techniques,
               Plan& plan);

// The most rows that a tall tile gets.
int64_t tall_tile_rows(const Attention& op, const DeviceTraits& device);

}  // namespace tilewise
