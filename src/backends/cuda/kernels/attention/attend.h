// The body of every attention kernel: a block takes KV splits until none is left. A Kernel has kWidth,
// kIsDecode, kHasF16Weights, and kv_loop(job, tile), which computes one KV split and returns its States.
#pragma once

#include "backends/cuda/kernels/attention/finish.h"
#include "backends/cuda/kernels/attention/kv_steps.h"

namespace tilewise::cuda {

// Adds a tile to the call's stats. The block's first warp calls it.
TILEWISE_DEVICE void count_tile(const jobs::Attention& job, const Tile& tile, bool is_decode) {
    jobs::Counts& counts = *job.counts;
    if (lane_index() == 0) {
        ptx::atomic_add(is_decode ? &counts.decode_tiles : &counts.prefill_tiles, 1);
        ptx::atomic_add(&counts.split_tiles, tile.splits > 1 ? 1 : 0);
        ptx::atomic_add(&counts.kv_splits, tile.splits);
    }
    // Of the tiles that share a row of the block mask, only the first counts its blocks.
    if (tile.slice != 0 || (tile.first_head != 0 && job.has_mask_for_each_head == 0)) return;
    const int keys = tile.sequence.lengths.keys;
    for (int block = lane_index(); block < ceil_div(keys, kBlockKeys); block += kLanes) {
        const Step step = step_at<kBlockKeys>(job, tile, block);
        const bool is_full = step.seen_by_all == range_bits({0, keys}, block) && !step.is_biased;
        uint32_t* visited = is_full ? &counts.full : &counts.partial;
        ptx::atomic_add(step.exists() ? visited : &counts.empty, 1);
    }
}

// One claim follows each finished KV split, so the last claim knows itself, and resets the counter.
TILEWISE_DEVICE int64_t claim_next_kv_split(const jobs::Attention& job, int64_t kv_splits) {
    if (ptx::thread_index() == 0) {
        const uint32_t claimed = ptx::atomic_add(job.tickets, 1);
        if (claimed + int64_t{1} == kv_splits) *job.tickets = 0;
        notes_of(job).next_kv_split = uint64_t{claimed} + ptx::grid_blocks();
    }
    ptx::sync_block();
    return static_cast<int64_t>(notes_of(job).next_kv_split);
}

// Scheduler and tile state, spilled to shared memory because the KV loop needs every register.
struct SpilledState {
    TileScheduler scheduler;
    Tile tile;
};
static_assert(sizeof(SpilledState) <= sizeof(jobs::Notes::spilled));

template <class Kernel>
TILEWISE_DEVICE void attend(const jobs::Attention& job) {
    SpilledState& spilled = *reinterpret_cast<SpilledState*>(notes_of(job).spilled);
    TileScheduler scheduler;
    int64_t kv_split = ptx::block_index();
    for (;;) {
        Work work{};
        if (!scheduler.find(job, kv_split, work)) return;
        const Tile tile(job, work, Kernel::kHasF16Weights);
        if (ptx::thread_index() == 0) {
            spilled.scheduler = scheduler;
            spilled.tile = tile;
            notes_of(job).met_wrong_page = 0;
        }
        if (job.counts != nullptr && tile.kv_split == 0 && warp_index() == 0)
            count_tile(job, tile, Kernel::kIsDecode);
        // Prefill reads the spilled tile, to save registers. Decode keeps its own, to save the barrier.
        if constexpr (!Kernel::kIsDecode) ptx::sync_block();
        const States states = Kernel::kv_loop(job, Kernel::kIsDecode ? tile : spilled.tile);
        ptx::sync_block();
        if (ptx::thread_index() == 0 && notes_of(job).met_wrong_page != 0)
            report(job.fault, Fault::page_table);
        finish_kv_split<Kernel::kWidth>(job, Tile(spilled.tile), states);
        scheduler = spilled.scheduler;
        if (scheduler.kv_splits() <= ptx::grid_blocks()) return;
        kv_split = claim_next_kv_split(job, scheduler.kv_splits());
    }
}

// A kernel for each 16-bit format and width, with names like decode_tile_f16_128.
// NOLINTBEGIN(bugprone-macro-parentheses): a template's name can have none
#define TILEWISE_MATRIX_KERNEL(name, Kernel, threads, half, width) \
    TILEWISE_KERNEL(name##_##half##_##width, jobs::Attention, threads, attend<Kernel<Format::half, width>>)
// NOLINTEND(bugprone-macro-parentheses)
#define TILEWISE_MATRIX_KERNELS(name, Kernel, threads)       \
    TILEWISE_MATRIX_KERNEL(name, Kernel, threads, f16, 64)   \
    TILEWISE_MATRIX_KERNEL(name, Kernel, threads, f16, 128)  \
    TILEWISE_MATRIX_KERNEL(name, Kernel, threads, f16, 256)  \
    TILEWISE_MATRIX_KERNEL(name, Kernel, threads, bf16, 64)  \
    TILEWISE_MATRIX_KERNEL(name, Kernel, threads, bf16, 128) \
    TILEWISE_MATRIX_KERNEL(name, Kernel, threads, bf16, 256)

}  // namespace tilewise::cuda
