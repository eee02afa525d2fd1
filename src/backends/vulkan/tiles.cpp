#include "backends/vulkan/tiles.h"

#include "backends/vulkan/views.h"

namespace tilewise::vulkan {

static_assert(kBlockKeys == jobs::kPanelRight);

int64_t slice_size_of(const Attention& op) {
    constexpr uint64_t kMaxSliceSize = 256;
    return static_cast<int64_t>(
        std::min(std::bit_ceil<uint64_t>(round_up(op.value_size(), jobs::kPanelDepth)), kMaxSliceSize));
}

std::vector<Grid> plan_attention(const Attention& op, const RunOptions& options, const Adapter& adapter) {
    // A few workgroups for each unit hide the wait for memory, and even out the work. A software driver's
    // units are the host's threads.
    const int processors = 4 * (adapter.is_software() ? options.threads.count() : adapter.compute_units);
    const auto slices = static_cast<int>(ceil_div(op.value_size(), slice_size_of(op)));
    const bool uses_matrices = options.techniques.matrices && adapter.matrices &&
                               op.k.format == Format::f16 && op.v.format == Format::f16;
    const std::array<TileShape, 2> shapes{
        {{.kind = TileKind::decode, .rows = kDecodeTileRows, .slices = slices, .max_splits = INT32_MAX},
         {.rows = jobs::kPanelLeft,
          .slices = slices,
          .max_splits = INT32_MAX,
          .uses_matrices = uses_matrices}}};
    return plan_grids(op, std::span(shapes).subspan(options.techniques.decode_kernel ? 0 : 1), processors,
                      options.techniques);
}

// Tiles that read the same KV head follow one another, so that its keys stay in a shared cache.
Tiles::Tiles(const Attention& op, std::span<const Grid> grids) : keys_in_reach(op.batches()) {
    const int64_t masks = has_mask_for_each_head(op) ? op.heads() : 1;
    for (const Grid& grid : grids) {
        of_grids.emplace_back();
        const Tiling& tiling = grid.tiling;
        for (const auto& [batch, q_block_count, kv_splits] : deal_sequences(op, tiling)) {
            const size_t first = q_blocks.size();
            for (int64_t mask_head = 0; mask_head < masks; ++mask_head) {
                for (int index = 0; index < q_block_count; ++index) {
                    add_q_block(op, batch, mask_head, int64_t{index} * tiling.q_block_tokens,
                                tiling.tokens(static_cast<int>(op.queries(batch)), index));
                }
            }
            for (int64_t head = 0, heads = 0; head < op.heads(); head += heads) {
                heads = std::min<int64_t>(tiling.group_heads, op.group_size() - head % op.group_size());
                for (int index = 0; index < q_block_count; ++index)
                    add_tile(op, first + head % masks * q_block_count + index, head, heads, kv_splits);
            }
        }
    }
}

void Tiles::add_q_block(const Attention& op, int64_t batch, int64_t mask_head, int64_t first_token,
                        int64_t count) {
    KeyRange by_any;
    KeyRange by_all{0, op.keys(batch)};
    for (int64_t token = first_token; token < first_token + count; ++token) {
        const Slot slot = op.query_sequences.locate(op.q, batch, token);
        const KeyRange keys = op.keys_allowed_by_rules(batch, token);
        tokens.push_back({word(token), word(slot.row), word(slot.column),
                          static_cast<int32_t>(op.position(batch, token)), word(keys.first), word(keys.end),
                          word(q_blocks.size())});
        by_any = by_any.hull(keys);
        by_all = by_all.meet(keys);
    }
    if (by_any.empty()) by_any = {};
    q_blocks.push_back({word(batch), word(op.keys(batch)), word(mask_head), word(tokens.size() - count),
                        word(count), word(by_any.first), word(by_any.end), word(by_all.first),
                        word(by_all.end)});
    keys_in_reach[batch] = keys_in_reach[batch].hull(by_any);
}

void Tiles::add_tile(const Attention& op, size_t q_block, int64_t first_head, int64_t heads, int kv_splits) {
    const jobs::QueryBlock& block = q_blocks[q_block];
    const bool is_counted = first_head == block.mask_head;
    const KeyRange keys{block.first_key, block.end_key};
    of_grids.back().push_back({{.q_block = word(q_block),
                                .kv_head = word(first_head / op.group_size()),
                                .first_head = word(first_head),
                                .group_heads = word(heads),
                                .kv_splits = word(kv_splits),
                                .first_count = is_counted ? word(counted_splits) : jobs::kNoCounts},
                               block.tokens * heads,
                               end_block(keys) - first_block(keys)});
    counted_splits += is_counted ? kv_splits : 0;
}

}  // namespace tilewise::vulkan
