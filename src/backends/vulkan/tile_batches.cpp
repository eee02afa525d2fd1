#include "backends/vulkan/tile_batches.h"

#include <bit>

namespace tilewise::vulkan {
namespace {

constexpr int64_t kMaxSliceSize = 256;

// A segment has at most this many values for each row, and this many blocks. That bounds the time of a
// workgroup, the rounding errors of its sums, and its loops, which Mesa's software driver silently ends after
// 65,535 turns.
constexpr int64_t kSegmentValues = int64_t{1} << 21;
constexpr int64_t kMaxSegmentBlocks = 128;

int64_t in_panels(int64_t size) { return round_up(size, jobs::kPanelDepth); }

// The cuts between submissions follow the costs, and a recording serves only while they stay put. So what
// grows with the cache is costed in doublings.
int64_t in_doublings(int64_t count) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(count)); }

class TileBatches {
public:
    TileBatches(const Attention& op, const Plan& plan, const TileBatchSetup& setup, jobs::Attention& job,
                Stream& stream)
        : op_(op), plan_(plan), setup_(setup), job_(job), stream_(stream) {
        job.query_size = in_panels(op.key_size()) + (op.qv ? in_panels(op.value_size()) : 0);
        job.slice_size =
            std::min<int64_t>(std::bit_ceil<uint64_t>(in_panels(op.value_size())), kMaxSliceSize);
        job.slices = ceil_div(op.value_size(), job.slice_size);
        segment_blocks_ = std::min(kSegmentValues / (kBlockKeys * values_per_cell()), kMaxSegmentBlocks);
    }

    std::span<const uint32_t> encode() {
        int64_t counts = 0;
        for (const Tile& tile : plan_.tiles) counts += counts_blocks(tile) ? 2 * tile.kv_splits : 0;
        const Staging::Place counted = stream_.staging().take(counts * 4);
        job_.counts = counted.address;
        std::tie(tiles_, job_.tiles) = stream_.table<jobs::Tile>(std::ssize(plan_.tiles));
        const Address attention = stream_.send(job_);
        for (int64_t first = 0; first < std::ssize(plan_.tiles);) first = encode_tile_batch(attention, first);
        stream_.staging().download(counted, counts * 4);
        return {reinterpret_cast<const uint32_t*>(counted.host), static_cast<size_t>(counts)};
    }

private:
    int64_t values_per_cell() const { return job_.query_size + job_.slice_size; }
    int64_t first_head(const Tile& tile) const {
        return tile.first_kv_head * op_.group_size() + tile.first_group_head;
    }
    bool counts_blocks(const Tile& tile) const {
        return first_head(tile) == plan_.q_blocks[tile.q_block].mask_head;
    }

    // Returns the first tile of the next tile batch.
    int64_t encode_tile_batch(Address attention, int64_t first) {
        const int64_t query_bytes = int64_t{4} * job_.query_size;
        const int64_t terms_bytes = 16;
        const int64_t state_bytes = jobs::kStateHeaderBytes + int64_t{4} * job_.slice_size;
        int64_t rows = 0;
        int64_t states = 0;
        int64_t max_rows = 0;
        int64_t end = first;
        const auto bytes = [&] { return rows * (query_bytes + terms_bytes) + states * state_bytes; };
        for (; end < std::ssize(plan_.tiles) && bytes() < stream_.tuning().tile_batch_bytes; ++end) {
            const Tile& tile = plan_.tiles[end];
            tiles_[end] = {word(tile.q_block),
                           word(tile.first_kv_head),
                           word(first_head(tile)),
                           word(tile.group_heads),
                           word(rows),
                           word(states),
                           word(tile.kv_splits),
                           counts_blocks(tile) ? word(counted_kv_splits_) : jobs::kNoCounts};
            counted_kv_splits_ += counts_blocks(tile) ? tile.kv_splits : 0;
            rows += tile.rows();
            states += tile.rows() * tile.kv_splits * job_.slices;
            max_rows = std::max(max_rows, tile.rows());
        }
        jobs::Pass pass{.attention = attention,
                        .queries = stream_.scratch(bytes()),
                        .first_tile = word(first),
                        .max_rows = word(max_rows)};
        pass.row_terms = pass.queries + rows * query_bytes;
        pass.states = pass.row_terms + rows * terms_bytes;
        const Address whole_tile_batch = stream_.send(pass);

        constexpr int64_t kPreparedRows = jobs::kThreads / jobs::kTeam;
        stream_.dispatch(Shader::prepare, {}, whole_tile_batch,
                         {(end - first) * ceil_div(max_rows, kPreparedRows),
                          static_cast<double>(kPreparedRows * job_.query_size * kMoveCost)});
        const bool had_decode = walk_kv_splits(TileKind::decode, pass, end, Order::after_earlier);
        walk_kv_splits(TileKind::prefill, pass, end,
                       had_decode ? Order::beside_earlier : Order::after_earlier);
        stream_.dispatch(
            Shader::finish, {}, whole_tile_batch,
            {(end - first) * ceil_div(max_rows, jobs::kFinishRows) *
                 ceil_div(op_.value_size(), jobs::kFinishColumns),
             static_cast<double>(int64_t{jobs::kFinishRows} * jobs::kFinishColumns * kMoveCost)});
        return end;
    }

    // Returns whether the tile batch has tiles of this kind.
    bool walk_kv_splits(TileKind kind, jobs::Pass pass, int64_t end_tile, Order first_order) {
        int64_t count = 0;
        int64_t max_rows = 0;
        int64_t max_steps = 1;
        for (const Tile& tile : std::span(plan_.tiles).subspan(pass.first_tile, end_tile - pass.first_tile)) {
            if (tile.kind != kind) continue;
            count += tile.kv_splits;
            max_rows = std::max(max_rows, tile.rows());
            max_steps = std::max(max_steps, ceil_div(setup_.max_blocks[tile.q_block], tile.kv_splits));
        }
        if (count == 0) return false;
        const auto [kv_splits, address] = stream_.table<jobs::KvSplit>(count);
        auto kv_split = kv_splits.begin();
        for (uint32_t tile = pass.first_tile; tile < end_tile; ++tile) {
            for (uint32_t index = 0; plan_.tiles[tile].kind == kind && index < plan_.tiles[tile].kv_splits;
                 ++index)
                *kv_split++ = {tile, index};
        }
        pass.kv_splits = address;
        pass.steps = segment_blocks_;

        Constants constants = setup_.layouts;
        const uint32_t decode_rows = max_rows <= kDecodeTileRows / 2 ? kDecodeTileRows / 2 : kDecodeTileRows;
        constants.extent = kind == TileKind::decode ? decode_rows : job_.slice_size / jobs::kPanelDepth;
        // A decode tile takes as long as a tall one, since it waits for memory.
        const auto cost = static_cast<double>(std::min(in_doublings(max_steps), segment_blocks_) *
                                              kBlockKeys * jobs::kPanelLeft * values_per_cell());
        for (; pass.first_step < max_steps; pass.first_step += pass.steps) {
            stream_.dispatch(kind == TileKind::decode ? Shader::decode_tile : setup_.prefill_shader,
                             constants, stream_.send(pass),
                             {count * job_.slices, cost, in_doublings(count) * job_.slices},
                             pass.first_step == 0 ? first_order : Order::after_earlier);
        }
        return true;
    }

    const Attention& op_;
    const Plan& plan_;
    const TileBatchSetup& setup_;
    jobs::Attention& job_;
    Stream& stream_;
    std::span<jobs::Tile> tiles_;
    int64_t segment_blocks_ = 0;
    int64_t counted_kv_splits_ = 0;
};

}  // namespace

std::span<const uint32_t> encode_tile_batches(const Attention& op, const Plan& plan,
                                              const TileBatchSetup& setup, jobs::Attention job,
                                              Stream& stream) {
    return TileBatches(op, plan, setup, job, stream).encode();
}

}  // namespace tilewise::vulkan
