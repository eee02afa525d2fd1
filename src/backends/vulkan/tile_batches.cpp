#include "backends/vulkan/tile_batches.h"

#include "backends/vulkan/views.h"

namespace tilewise::vulkan {
namespace {

// A segment has at most this many values for each row, and this many blocks. That bounds the time of a
// workgroup, the rounding errors of its sums, and its loops, which Mesa's software driver silently ends after
// 65,535 turns.
constexpr int64_t kSegmentValues = int64_t{1} << 21;
constexpr int64_t kMaxSegmentBlocks = 128;

constexpr int64_t kRowTermsBytes = 16;

// The cuts between submissions follow the costs, and a recording serves only while they stay put. So what
// grows with the cache is costed in doublings.
int64_t in_doublings(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

void walk_kv_splits(const jobs::Attention& job, Constants constants, const TileShape& shape,
                    std::span<const Tile> tiles, jobs::Pass pass, Queue& queue) {
    std::vector<jobs::KvSplit> splits;
    int64_t max_steps = 1;
    for (uint32_t place = pass.first_tile; const Tile& tile : tiles) {
        for (uint32_t index = 0; index < tile.job.kv_splits; ++index) splits.push_back({place, index});
        max_steps = std::max(max_steps, ceil_div(tile.blocks, tile.job.kv_splits));
        ++place;
    }
    const int64_t values_per_cell = job.query_size + job.slice_size;
    const int64_t segment_blocks =
        std::min(kSegmentValues / (kBlockKeys * values_per_cell), kMaxSegmentBlocks);
    pass.kv_splits = queue.send_all<jobs::KvSplit>(splits);
    pass.steps = segment_blocks;

    Shader shader = shape.uses_matrices ? Shader::matrix_tile : Shader::prefill_tile;
    constants.extent = job.slice_size / jobs::kPanelDepth;
    if (shape.kind == TileKind::decode) {
        shader = Shader::decode_tile;
        constants.extent = pass.max_rows <= kDecodeTileRows / 2 ? kDecodeTileRows / 2 : kDecodeTileRows;
    }
    // A decode tile takes as long as a prefill tile, since it waits for memory.
    const auto cost = static_cast<double>(std::min(in_doublings(max_steps), segment_blocks) * kBlockKeys *
                                          jobs::kPanelLeft * values_per_cell);
    const int64_t count = std::ssize(splits);
    for (; pass.first_step < max_steps; pass.first_step += pass.steps)
        queue.dispatch(shader, constants, queue.send(pass),
                       {count * job.slices, cost, in_doublings(count) * job.slices});
}

}  // namespace

void dispatch_tiles(jobs::Attention job, Constants layouts, const TileShape& shape,
                    std::span<const Tile> tiles, int64_t kept_bytes, Queue& queue) {
    const auto [table, address] = queue.table<jobs::Tile>(std::ssize(tiles));
    job.tiles = address_of(address);
    const Address attention = queue.send(job);
    const int64_t query_bytes = int64_t{4} * job.query_size;
    const int64_t state_bytes = jobs::kStateHeaderBytes + int64_t{4} * job.slice_size;
    for (int64_t first = 0, end = 0; first < std::ssize(tiles); first = end) {
        int64_t rows = 0;
        int64_t states = 0;
        int64_t max_rows = 0;
        const auto bytes = [&] { return rows * (query_bytes + kRowTermsBytes) + states * state_bytes; };
        for (; end < std::ssize(tiles) && bytes() < queue.tuning().tile_batch_bytes; ++end) {
            const Tile& tile = tiles[end];
            table[end] = tile.job;
            table[end].first_row = word(rows);
            table[end].first_state = word(states);
            rows += tile.rows;
            states += tile.rows * tile.job.kv_splits * job.slices;
            max_rows = std::max(max_rows, tile.rows);
        }
        jobs::Pass pass{.attention = attention,
                        .queries = queue.scratch(kept_bytes + bytes()) + kept_bytes,
                        .first_tile = word(first),
                        .max_rows = word(max_rows)};
        pass.row_terms = pass.queries + rows * query_bytes;
        pass.states = pass.row_terms + rows * kRowTermsBytes;
        const Address whole = queue.send(pass);

        constexpr int64_t kPreparedRows = jobs::kThreads / jobs::kTeam;
        queue.dispatch(Shader::prepare, {}, whole,
                       {(end - first) * ceil_div(max_rows, kPreparedRows),
                        static_cast<double>(kPreparedRows * job.query_size * kMoveCost)});
        walk_kv_splits(job, layouts, shape, tiles.subspan(first, end - first), pass, queue);
        queue.dispatch(Shader::finish, {}, whole,
                       {(end - first) * ceil_div(max_rows, jobs::kFinishRows) *
                            ceil_div(job.v.size, jobs::kFinishColumns),
                        static_cast<double>(int64_t{jobs::kFinishRows} * jobs::kFinishColumns * kMoveCost)});
    }
}

}  // namespace tilewise::vulkan
