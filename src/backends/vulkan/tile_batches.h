// Dispatches a plan's tiles in tile batches, each as large as the scratch memory may be: prepare the queries,
// walk the KV splits segment by segment, and finish the rows.
#pragma once

#include "backends/vulkan/stream.h"

namespace tilewise::vulkan {

constexpr int kDecodeTileRows = 8;

struct TileBatchSetup {
    Constants layouts;
    Shader prefill_shader;

    // The most blocks that each query block may have. The dispatches follow these, and not the present
    // lengths.
    std::span<const int64_t> max_blocks;
};

// Completes the job, and returns where the counts of visited blocks will be downloaded: clear and mixed in
// turns.
std::span<const uint32_t> encode_tile_batches(const Attention& op, const Plan& plan,
                                              const TileBatchSetup& setup, jobs::Attention job,
                                              Stream& stream);

}  // namespace tilewise::vulkan
