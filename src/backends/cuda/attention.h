// Adds an attention to a queue.
#pragma once

#include "backends/cuda/marking.h"
#include "backends/cuda/tile_choice.h"

namespace tilewise::cuda {

struct AttentionSetup {
    GpuTraits gpu;
    Techniques techniques;
    const HeldMask* held_mask = nullptr;
};

// What the kernels counted. It can be read once the queue has finished, until that is used again.
struct Tally {
    const jobs::Counts* counts = nullptr;
    bool prefill_tiles_use_matrices = false;

    Report report() const;
};

// Counting makes the queue wait, so it is done only if that would wait anyway, or if `must_count`.
Tally encode(const Attention& op, const AttentionSetup& setup, bool must_count, Queue& queue);

// The op has a mask. The queue must be finished afterwards.
HeldMask hold_mask(const Attention& op, const AttentionSetup& setup, Queue& queue);

}  // namespace tilewise::cuda
