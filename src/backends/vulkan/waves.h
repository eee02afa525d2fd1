// Dispatches a plan's tiles in waves, each as large as the scratch memory may be: prepare the queries, walk
// the spans leg by leg, and finish the rows.
#pragma once

#include "backends/vulkan/stream.h"

namespace tilewise::vulkan {

constexpr int kLowTileRows = 8;

struct WaveSetup {
    Constants layouts;
    Shader tall_shader;

    // The most blocks that each band may have. The dispatches follow these, and not the present lengths.
    std::span<const int64_t> most_blocks;
};

// Completes the job, and returns where the counts of visited blocks will be downloaded: clear and mixed in
// turns.
std::span<const uint32_t> encode_waves(const Attention& op, const Plan& plan, const WaveSetup& setup,
                                       jobs::Attention job, Stream& stream);

}  // namespace tilewise::vulkan
