// Dispatches a grid's tiles in tile batches, each as large as the scratch memory may be: prepare the queries,
// walk the KV splits segment by segment, and finish the rows.
#pragma once

#include "backends/vulkan/queue.h"
#include "backends/vulkan/tiles.h"

namespace tilewise::vulkan {

// `job` has all but its tiles. The first `kept_bytes` of the scratch memory are left alone.
void dispatch_tiles(jobs::Attention job, Constants layouts, const TileShape& shape,
                    std::span<const Tile> tiles, int64_t kept_bytes, Queue& queue);

}  // namespace tilewise::vulkan
