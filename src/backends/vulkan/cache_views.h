// Tells the shaders where each sequence's keys are. Of a cache in host memory, only the visible keys are
// copied.
#pragma once

#include "backends/vulkan/stream.h"

namespace tilewise::vulkan {

// What the block-mask pass leaves for each query block and block.
struct QueryBlockMark {
    uint64_t seen_by_any;
    uint32_t mark;
    uint32_t unused;
};

// Sets the job's k, v, sequences and page size, and returns the layouts of K and V. `marks` is empty if the
// mask was not marked, or if the cache is on the device.
Constants describe_cache(const Attention& op, const Plan& plan, std::span<const QueryBlockMark> marks,
                         Stream& stream, jobs::Attention& job);

// Whether a product of the format's values could overflow a float.
constexpr bool has_wide_range(Format format) { return format == Format::f32 || format == Format::bf16; }

// Where there is no such danger, queries and weights are scaled to this power of two, near the top of
// float16.
constexpr int kNarrowExponent = 14;

}  // namespace tilewise::vulkan
