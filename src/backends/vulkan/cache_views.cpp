#include "backends/vulkan/cache_views.h"

#include <bit>
#include <cmath>

#include "backends/vulkan/views.h"

namespace tilewise::vulkan {
namespace {

// Weights are at most 1, so with this unit their sum with any finite values stays finite.
float weight_unit(const Attention& op, int64_t batch) {
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(op.keys(batch))));
    return std::ldexp(1.0F, has_wide_range(op.v.format) ? -1 - bits : kNarrowExponent);
}

// Shaders add a key's offset to a sequence's address, so the views' own are zero.
void point_into_cache(const Attention& op, int64_t batch, KeyRange keys, Stream& stream,
                      jobs::Sequence& sequence) {
    const Sequences& sequences = op.key_sequences;
    Slot start{0, 0};
    if (sequences.page_table) {
        const int64_t page_size = op.k.shape[1];
        const int64_t padding = sequences.padding(batch);
        const int64_t first = (padding + keys.first) / page_size;
        const int64_t row = sequences.rows ? sequences.rows->index(0, batch) : batch;
        const auto [pages, address] = stream.table<uint32_t>(ceil_div(padding + keys.end, page_size) - first);
        for (int64_t entry = first; uint32_t & page : pages) page = sequences.page_table->index(row, entry++);
        // The slots then count from the first of these pages, which may take the number below zero and round.
        sequence.pages = address;
        sequence.first_slot = padding - first * page_size;
    } else {
        start = sequences.locate(op.k, batch, 0);
    }
    sequence.keys = std::bit_cast<Address>(op.k.row(start.row, start.column, 0));
    sequence.values = std::bit_cast<Address>(op.v.row(start.row, start.column, 0));
}

// One key's rows, as they lie once staged.
Tensor staged_key(const Tensor& cache) {
    Tensor key = packed_like(slots_from(cache, {0, 0}));
    key.stride[1] = spanned_bytes(key);
    return key;
}

// seen(block) gives a bit for each key that is to be copied.
template <class Seen>
Address copy_keys(const Attention& op, const Tensor& cache, int64_t batch, KeyRange keys, Seen seen,
                  Staging& staging) {
    Tensor target = staged_key(cache);
    const int64_t bytes = target.stride[1];
    const Staging::Place place = staging.take(keys.size() * bytes);
    Tensor source = slots_from(cache, {0, 0});
    for (int64_t block = first_block(keys); block < end_block(keys); ++block) {
        for (uint64_t left = seen(block); left != 0; left &= left - 1) {
            const int64_t key = block * kBlockKeys + std::countr_zero(left);
            const Slot slot = op.key_sequences.locate(op.k, batch, key);
            source.data = cache.row(slot.row, slot.column, 0);
            target.data = place.host + (key - keys.first) * bytes;
            copy_tensor(source, target);
            staging.upload(place, target.data - place.host, bytes);
        }
    }
    return place.address - keys.first * bytes;
}

}  // namespace

Constants describe_cache(const Attention& op, const Plan& plan, std::span<const QueryBlockMark> marks,
                         Stream& stream, jobs::Attention& job) {
    const bool resident = op.k.buffer != nullptr;
    job.k = resident ? resident_view(op.k) : view_at(0, staged_key(op.k));
    job.v = resident ? resident_view(op.v) : view_at(0, staged_key(op.v));
    Constants layouts{.first_layout = layout_of(job.k), .second_layout = layout_of(job.v)};
    if (!stream.tuning().specializes_every_cache &&
        (layouts.first_layout != word(Format::f16) || layouts.second_layout != word(Format::f16)))
        layouts = {};
    job.k.address = job.v.address = 0;
    job.page_size = op.k.shape[1];

    const auto [sequences, address] = stream.table<jobs::Sequence>(op.batches());
    job.sequences = address;
    for (size_t first = 0, end = 0; first < plan.q_blocks.size(); first = end) {
        const int64_t batch = plan.q_blocks[first].batch;
        KeyRange keys;
        for (; end < plan.q_blocks.size() && plan.q_blocks[end].batch == batch; ++end)
            keys = keys.hull(plan.q_blocks[end].any_range);
        jobs::Sequence& sequence = sequences[batch] = {.weight_unit = weight_unit(op, batch)};
        if (keys.empty()) continue;
        if (resident) {
            point_into_cache(op, batch, keys, stream, sequence);
            continue;
        }
        const auto seen = [&](int64_t block) {
            if (marks.empty()) return range_bits(keys, block);
            uint64_t bits = 0;
            for (size_t q_block = first; q_block < end; ++q_block)
                bits |= marks[q_block * job.blocks + block].seen_by_any;
            return bits;
        };
        sequence.keys = copy_keys(op, op.k, batch, keys, seen, stream.staging());
        sequence.values = copy_keys(op, op.v, batch, keys, seen, stream.staging());
    }
    return layouts;
}

}  // namespace tilewise::vulkan
