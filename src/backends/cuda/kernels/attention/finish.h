// The epilogue: merges partial states, and writes out and lse. Under split-KV, the last of a tile's blocks to
// arrive merges all their states, in the order of the KV splits.
#pragma once

#include "backends/cuda/kernels/attention/softmax.h"

namespace tilewise::cuda {

// Eight columns of a row's state.
struct MergedState {
    float row_max = -kInfinity;
    float row_sum = 0;
    Eight o{};
};

TILEWISE_DEVICE MergedState merge_states(const States& states, int row, int column) {
    const std::byte* first = states.first + row * states.row_stride;
    MergedState merged;
    TILEWISE_UNROLL_4
    for (int index = 0; index < states.count; ++index)
        merged.row_max = fmaxf(merged.row_max, load<float>(first + index * states.stride));
    const float base = base_of(merged.row_max);
    TILEWISE_UNROLL_4
    for (int index = 0; index < states.count; ++index) {
        const std::byte* state = first + index * states.stride;
        const Quad header = load<Quad>(state);
        const Eight o = load_floats(state + jobs::state_bytes(column));
        const float rescale = weight_of(header.values[0], base);
        merged.row_sum = fmaf(rescale, header.values[1], merged.row_sum);
        TILEWISE_UNROLL
        for (int i = 0; i < 8; ++i) merged.o.values[i] = fmaf(rescale, o.values[i], merged.o.values[i]);
    }
    return merged;
}

TILEWISE_DEVICE void write_result(const jobs::Attention& job, const Tile& tile, int row, int column,
                                  MergedState merged) {
    const jobs::RowTerms& terms = row_terms(job)[row];
    const float row_max = fmaxf(merged.row_max, terms.sink);
    const float rescale = weight_of(merged.row_max, base_of(row_max));
    const float row_sum =
        fmaf(rescale, merged.row_sum, weight_of(terms.sink, base_of(row_max), tile.weight_exponent));
    const float divisor = row_sum == 0 ? 1.0F : row_sum;
    // Adding zero keeps a hidden key from deciding the sign of a zero.
    TILEWISE_UNROLL
    for (float& value : merged.o.values) value = fmaf(value * rescale / divisor, terms.value_descale, 0.0F);
    store_eight_values(job.out, tile.query_row(job.out, terms.token, terms.head), column, merged.o);
    if (column != 0 || job.lse.data == nullptr) return;
    const Sequence& sequence = tile.sequence;
    at<float>(job.lse.row(0, sequence.query_row, terms.head) +
              (sequence.query_start + terms.token) * job.lse.strides[3]) =
        row_sum == 0 ? -kInfinity : row_max + logf(row_sum * ptx::quick_exp2(-tile.weight_exponent));
}

// Says whether all the tile's other blocks have come here, and makes what they wrote visible.
TILEWISE_DEVICE bool arrives_last(const jobs::Attention& job, const Tile& tile) {
    ptx::sync_block();
    bool is_last = false;
    if (ptx::thread_index() == 0) {
        uint32_t* arrivals = job.tickets + 1 + tile.first_state;
        ptx::fence_device();
        is_last = ptx::atomic_add(arrivals, 1) + 1 == static_cast<uint32_t>(tile.splits);
        if (is_last) {
            *arrivals = 0;
            ptx::fence_device();
        }
    }
    return ptx::sync_block_any(is_last);
}

// Writes the tile's result, or under split-KV saves this block's part. A barrier must have followed the
// writing of `states`.
template <int kWidth>
TILEWISE_DEVICE void finish_kv_split(const jobs::Attention& job, const Tile& tile, States states) {
    constexpr int kStateBytes = jobs::state_bytes(kWidth);
    const int row_bytes = tile.splits * kStateBytes;
    const auto saved_row = [&](int row) {
        return job.states + (int64_t{tile.first_state} * job.tiling.q_block_tokens * job.tiling.group_heads +
                             int64_t{row} * tile.splits) *
                                kStateBytes;
    };
    bool has_all_keys = tile.splits == 1;
    // The first turn takes the block's own states. Later ones take as many saved rows as shared memory holds.
    for (int first_row = 0, rows = tile.rows;;) {
        TILEWISE_NO_UNROLL
        for (int piece = ptx::thread_index(); piece < rows * (kWidth / 8); piece += ptx::block_threads()) {
            const int row = piece / (kWidth / 8);
            const int column = piece % (kWidth / 8) * 8;
            if (tile.slice * kWidth + column >= job.out.size) continue;
            MergedState merged = merge_states(states, row, column);
            if (notes_of(job).met_wrong_page != 0) merged.row_sum = NAN;
            if (has_all_keys) {
                write_result(job, tile, first_row + row, tile.slice * kWidth + column, merged);
                continue;
            }
            std::byte* saved = saved_row(row) + tile.kv_split * kStateBytes;
            if (column == 0) at<Quad>(saved) = {{merged.row_max, merged.row_sum, 0, 0}};
            store_floats(saved + jobs::state_bytes(column), merged.o);
        }
        if (has_all_keys) {
            first_row += rows;
            if (first_row == tile.rows) return;
            ptx::sync_block();
        } else if (!arrives_last(job, tile)) {
            return;
        }
        has_all_keys = true;
        rows = lesser(tile.rows - first_row, job.tile_bytes / row_bytes);

        // The states are copied all at once, since a loop of loads would wait for the L2 cache at every turn.
        const std::byte* source = saved_row(first_row);
        for (int byte = ptx::thread_index() * kChunkBytes; byte < rows * row_bytes;
             byte += ptx::block_threads() * kChunkBytes)
            ptx::copy_async<kChunkBytes>(ptx::shared_memory() + byte, source + byte, true);
        ptx::commit_copies();
        ptx::wait_for_copies<0>();
        ptx::sync_block();
        states = {ptx::shared_memory(), row_bytes, tile.splits, kStateBytes};
    }
}

}  // namespace tilewise::cuda
