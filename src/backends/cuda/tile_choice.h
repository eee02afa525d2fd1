// Which kernels serve an attention, and with how much shared memory. It is a pure function, so it can be
// asked about any GPU on any machine. Strides and alignment play no part, so a sequence's bits do not depend
// on them.
#pragma once

#include "backends/cuda/kernel_table.h"
#include "backends/cuda/tuning.h"
#include "plan/gpu/grid.h"

namespace tilewise::cuda {

struct GpuTraits {
    int processors = 1;
    int shared_bytes = 0;
    bool uses_warpgroups = false;
};

// Of the process's GPU.
GpuTraits traits_of(const Tuning& tuning);

struct TileKernel {
    Kernel kernel;
    TileShape shape;
    int state_bytes = 0;

    // As in jobs::Attention.
    int tile_bytes = 0;
    int scales_offset = 0;
    bool pairs_rows = false;
};

struct AttentionLaunch {
    TileKernel tile;
    Grid grid;
};

// In rising order of their tiles' rows.
std::vector<AttentionLaunch> plan_attention(const Attention& op, const GpuTraits& gpu, Techniques techniques);

}  // namespace tilewise::cuda
