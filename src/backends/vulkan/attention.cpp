// Dispatches attention, and the pass that builds its block mask.
#include <cmath>

#include "backends/vulkan/tile_batches.h"
#include "backends/vulkan/views.h"

namespace tilewise::vulkan {
namespace {

// Whether a product of the format's values could overflow a float.
constexpr bool has_wide_range(Format format) { return format == Format::f32 || format == Format::bf16; }

// Where there is no such danger, queries and weights are scaled to this power of two, near the top of
// float16.
constexpr int kNarrowExponent = 14;

// Below 2^-13 of a wide format's largest value, the sum of 8192 products cannot overflow.
constexpr int kWideExponent = -14;

// What the block-mask pass leaves for each query block and block. The tokens' bits follow them all.
struct Mark {
    uint64_t seen_by_any;
    uint32_t state, unused;
};

int64_t mark_bytes(const Tiles& tiles, const jobs::Attention& job) {
    return std::ssize(tiles.q_blocks) * job.blocks * static_cast<int64_t>(sizeof(Mark));
}

int64_t block_mask_bytes(const Tiles& tiles, const jobs::Attention& job) {
    return round_up(mark_bytes(tiles, job) + std::ssize(tiles.tokens) * job.blocks * 8, kCacheLine);
}

// All that the block-mask pass needs, but its memory.
jobs::Attention describe_mask(const Attention& op, const Tiles& tiles, Queue& queue) {
    jobs::Attention job{.mask = op.mask && !op.mask->empty() ? view_of(op.mask) : jobs::View{},
                        .tokens = queue.send_all<jobs::Token>(tiles.tokens),
                        .q_blocks = queue.send_all<jobs::QueryBlock>(tiles.q_blocks),
                        .blocks = word(ceil_div(op.max_keys(), kBlockKeys)),
                        .mask_floor = op.mask_floor()};
    job.mask.size = op.max_keys();
    return job;
}

void point_at_marks(const Tiles& tiles, Address memory, jobs::Attention& job) {
    job.q_block_marks = memory;
    job.token_bits = memory + mark_bytes(tiles, job);
}

void dispatch_block_mask_pass(const Tiles& tiles, const jobs::Attention& job, Queue& queue) {
    constexpr double kGroupCost = 0x1p17;
    const Address sent = queue.send(job);
    queue.dispatch(Shader::mark, {}, sent, {std::ssize(tiles.q_blocks) * job.blocks, kGroupCost});
    if (job.mask_floor == -kInfinity) return;
    // In doublings, so that a recording serves while the cache grows.
    const auto row_cost = static_cast<double>(std::bit_ceil(job.blocks) * kBlockKeys * kMoveCost);
    queue.dispatch(Shader::reveal, {}, sent, {std::ssize(tiles.tokens), row_cost});
}

// Shaders add a key's offset to its sequence's address.
jobs::Sequence describe_sequence(const Attention& op, int64_t batch, KeyRange keys, Queue& queue) {
    // Weights are at most 1, so with this unit their sum with any finite values stays finite.
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(op.keys(batch))));
    jobs::Sequence sequence{.weight_unit =
                                std::ldexp(1.0F, has_wide_range(op.v.format) ? -1 - bits : kNarrowExponent)};
    if (keys.empty()) return sequence;
    const Sequences& sequences = op.key_sequences;
    Slot start{0, 0};
    if (sequences.page_table) {
        const auto [row, first, end] = sequences.entries_for(op.k, batch, keys.first, keys.end);
        const auto [pages, table] = queue.table<uint32_t>(end - first);
        for (int64_t entry = first; uint32_t & page : pages) page = sequences.page_table->index(row, entry++);
        // The slots then count from the first of these pages, which may take the number below zero and round.
        sequence.pages = address_of(table);
        sequence.first_slot = sequences.padding(batch) - first * op.k.shape[1];
    } else {
        start = sequences.locate(op.k, batch, 0);
    }
    sequence.keys = address_of(op.k.row(start.row, start.column, 0));
    sequence.values = address_of(op.v.row(start.row, start.column, 0));
    return sequence;
}

// Returns the layouts of K and V.
Constants describe_cache(const Attention& op, const Tiles& tiles, jobs::Attention& job, Queue& queue) {
    job.k = view_of(op.k);
    job.v = view_of(op.v);
    const Constants layouts{.first_layout = layout_of(job.k), .second_layout = layout_of(job.v)};
    job.k.address = job.v.address = 0;
    job.page_size = op.k.shape[1];
    const auto [sequences, table] = queue.table<jobs::Sequence>(op.batches());
    job.sequences = address_of(table);
    for (int64_t batch = 0; batch < op.batches(); ++batch)
        sequences[batch] = describe_sequence(op, batch, tiles.keys_in_reach[batch], queue);
    const bool is_f16 =
        layouts.first_layout == word(Format::f16) && layouts.second_layout == word(Format::f16);
    return is_f16 || queue.tuning().specializes_every_cache ? layouts : Constants{};
}

void describe_rows(const Attention& op, jobs::Attention& job) {
    job.q = view_of(op.q);
    job.qv = view_of(op.qv);
    job.out_rows = view_of(op.out);
    job.lse = view_of(op.lse);
    job.mask_scales = view_of(op.mask_scales);
    job.slopes = view_of(op.alibi_slopes);
    job.sinks = view_of(op.sinks);
    job.q_descales = view_of(op.q_descales);
    job.k_descales = view_of(op.k_descales);
    job.v_descales = view_of(op.v_descales);
    job.query_size = round_up(op.key_size(), jobs::kPanelDepth) +
                     (op.qv ? round_up(op.value_size(), jobs::kPanelDepth) : 0);
    job.slice_size = slice_size_of(op);
    job.slices = ceil_div(op.value_size(), job.slice_size);
    const bool is_wide = has_wide_range(op.k.format) || (op.qv && has_wide_range(op.v.format));
    job.query_exponent = is_wide ? kWideExponent : kNarrowExponent;
    job.scale = static_cast<float>(op.score_scale());
    job.softcap = op.softcap;
}

}  // namespace

void Queue::mark(const Attention& op, const RunOptions& options, const gpu::Reserve& reserve,
                 gpu::BlockMask& block_mask) {
    const Tiles tiles(op, plan_attention(op, options, gpu_.adapter));
    if (tiles.q_blocks.empty()) return;
    jobs::Attention job = describe_mask(op, tiles, *this);
    const gpu::Place place = reserve(block_mask_bytes(tiles, job));
    block_mask.marks.push_back({place.device});
    point_at_marks(tiles, address_of(place.device), job);
    dispatch_block_mask_pass(tiles, job, *this);
    if (is_on_device(op.k)) return;

    const auto* marks = reinterpret_cast<const Mark*>(download(place, mark_bytes(tiles, job)));
    drain();
    block_mask.shown.emplace(op.batches(), job.blocks);
    for (const jobs::QueryBlock& q_block : tiles.q_blocks) {
        for (uint32_t block = 0; block < job.blocks; ++block)
            block_mask.shown->add(q_block.batch, block, marks++->seen_by_any);
    }
}

void Queue::launch(const Attention& op, const RunOptions& options, const gpu::BlockMask* block_mask,
                   Report& report) {
    const std::vector<Grid> grids = plan_attention(op, options, gpu_.adapter);
    const Tiles tiles(op, grids);
    if (tiles.q_blocks.empty()) return;
    jobs::Attention job = describe_mask(op, tiles, *this);
    int64_t kept_bytes = 0;
    if (block_mask != nullptr && !block_mask->marks.empty()) {
        point_at_marks(tiles, address_of(block_mask->marks[0].data), job);
    } else if (needs_block_mask(op, options.techniques)) {
        kept_bytes = block_mask_bytes(tiles, job);
        point_at_marks(tiles, scratch(kept_bytes), job);
        dispatch_block_mask_pass(tiles, job, *this);
    }
    const Constants layouts = describe_cache(op, tiles, job, *this);
    describe_rows(op, job);

    // Each counted KV split leaves the numbers of full and of partial blocks that it visited.
    const gpu::Place counted = staging_.take(8 * tiles.counted_splits);
    job.counts = address_of(counted.device);
    for (size_t index = 0; index < grids.size(); ++index) {
        dispatch_tiles(job, layouts, grids[index].shape, tiles.of_grids[index], kept_bytes, *this);
        for (const Tile& tile : tiles.of_grids[index]) {
            report.count_tile(grids[index].shape.kind, tile.job.kv_splits);
            report.matrix_tiles += grids[index].shape.uses_matrices ? 1 : 0;
        }
    }
    // So a block that counts as empty was really skipped.
    for (const jobs::QueryBlock& q_block : tiles.q_blocks)
        report.blocks.empty += ceil_div(q_block.key_count, kBlockKeys);
    const auto* counts = reinterpret_cast<const uint32_t*>(download(counted, 8 * tiles.counted_splits));
    when_finished([&blocks = report.blocks, counts = std::span(counts, 2 * tiles.counted_splits)] {
        for (size_t index = 0; index < counts.size(); ++index)
            (index % 2 == 0 ? blocks.full : blocks.partial) += counts[index];
        blocks.empty -= blocks.full + blocks.partial;
    });
}

}  // namespace tilewise::vulkan
