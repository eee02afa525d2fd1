// Lists an attention's query blocks and tiles for the shaders. CUDA's kernels deal the same plan for
// themselves.
#pragma once

#include "backends/backend.h"
#include "backends/vulkan/adapter.h"
#include "backends/vulkan/shaders/jobs.h"
#include "plan/gpu/grid.h"

namespace tilewise::vulkan {

constexpr int kDecodeTileRows = 8;

// The columns of V that one workgroup sums.
int64_t slice_size_of(const Attention& op);

std::vector<Grid> plan_attention(const Attention& op, const RunOptions& options, const Adapter& adapter);

struct Tile {
    jobs::Tile job;  // without its places in a tile batch
    int64_t rows = 0;
    int64_t blocks = 0;  // of keys that the rules allow
};

struct Tiles {
    Tiles(const Attention& op, std::span<const Grid> grids);

    std::vector<jobs::Token> tokens;
    std::vector<jobs::QueryBlock> q_blocks;
    std::vector<std::vector<Tile>> of_grids;
    std::vector<KeyRange> keys_in_reach;  // of each sequence
    int64_t counted_splits = 0;           // those of one tile of each query block

private:
    void add_q_block(const Attention& op, int64_t batch, int64_t mask_head, int64_t first_token,
                     int64_t count);
    void add_tile(const Attention& op, size_t q_block, int64_t first_head, int64_t heads, int kv_splits);
};

}  // namespace tilewise::vulkan
