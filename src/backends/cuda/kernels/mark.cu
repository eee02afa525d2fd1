// The block-mask pass. A warp reads one query block's rows of the mask over one block of keys, four rows at a
// time.
#include "backends/cuda/kernels/sequences.h"
#include "backends/cuda/kernels/values.h"

namespace tilewise::cuda {

TILEWISE_DEVICE void mark_block(const jobs::BlockMaskPass& job, int64_t index) {
    const jobs::Marks& marks = job.marks;
    const auto block = static_cast<int>(index % marks.blocks);
    const auto q_block = static_cast<int>(index / marks.blocks % marks.q_block_count);
    const int64_t matrix = index / marks.blocks / marks.q_block_count;
    const int byte = lane_index() % 8;
    const int first_key = block * static_cast<int>(kBlockKeys) + 8 * byte;
    const int64_t first_token = int64_t{q_block} * marks.q_block_tokens;
    const auto end_token = lesser<int64_t>(first_token + marks.q_block_tokens, marks.token_count);

    // A byte each for the keys that some token sees, that some token does not, and that have a bias.
    uint32_t found = 0;
    for (int64_t token = first_token + lane_index() / 8; token < end_token; token += kLanes / 8) {
        const Eight mask = load_eight_values(
            job.mask, job.mask.row(matrix / marks.heads, matrix % marks.heads, token), first_key);
        uint32_t seen = 0;
        TILEWISE_UNROLL
        for (int i = 0; i < 8; ++i) {
            if (mask.values[i] <= job.floor || i >= job.mask.size - first_key) continue;
            seen |= 1U << i;
            if (mask.values[i] != 0) found |= 1U << 16;
        }
        reinterpret_cast<uint8_t*>(
            &marks.tokens[(matrix * marks.token_count + token) * marks.blocks + block])[byte] =
            static_cast<uint8_t>(seen);
        found |= seen | (seen ^ 0xffU) << 8;
    }
    found = reduce_lanes<8>(found, [](uint32_t a, uint32_t b) { return a | b; });
    const bool is_biased = ptx::ballot(found >> 16 != 0) != 0;
    if (lane_index() >= 8) return;
    jobs::BlockKeys& mark = marks.q_blocks[index];
    reinterpret_cast<uint8_t*>(&mark.seen_by_any)[byte] = static_cast<uint8_t>(found);
    reinterpret_cast<uint8_t*>(&mark.seen_by_all)[byte] = static_cast<uint8_t>(~found >> 8);
    if (byte == 0) mark.is_biased = is_biased ? 1 : 0;
}

TILEWISE_DEVICE void mark_blocks(const jobs::BlockMaskPass& job) {
    for (int64_t index = grid_warp_index(); index < job.marks.count(job.marks.q_block_count);
         index += grid_warps())
        mark_block(job, index);
}

TILEWISE_DEVICE int longest_sequence(const jobs::BlockMaskPass& job) {
    int longest = job.longest;
    for (int batch = lane_index(); batch < job.batches; batch += kLanes)
        longest = greater(longest, extent_of(job.keys, batch, job.fault).length);
    return lesser(reduce_lanes(longest, [](int a, int b) { return greater(a, b); }), job.mask.size);
}

// Shows the row's keys that were hidden for being at the floor. Rows of one query block may all store to its
// marks, so they store the same: that any key may be seen.
TILEWISE_DEVICE void reveal_row(const jobs::BlockMaskPass& job, int64_t row, int keys) {
    const jobs::Marks& marks = job.marks;
    const int64_t matrix = row / marks.token_count;
    const auto token = static_cast<int>(row % marks.token_count);
    const std::byte* values = job.mask.row(matrix / marks.heads, matrix % marks.heads, token);
    jobs::BlockKeys* q_block =
        marks.q_blocks + (matrix * marks.q_block_count + token / marks.q_block_tokens) * marks.blocks;
    for (int byte = ptx::thread_index(); byte < ceil_div(keys, 8); byte += ptx::block_threads()) {
        const Eight mask = load_eight_values(job.mask, values, 8 * byte);
        uint32_t seen = 0;
        TILEWISE_UNROLL
        for (int i = 0; i < 8; ++i) seen |= mask.values[i] == job.floor ? 1U << i : 0;
        if (seen == 0) continue;
        reinterpret_cast<uint8_t*>(marks.tokens + row * marks.blocks)[byte] = static_cast<uint8_t>(seen);
        reinterpret_cast<uint8_t*>(&q_block[byte / 8].seen_by_any)[byte % 8] = 0xff;
        q_block[byte / 8].is_biased = 1;
    }
}

// The floor hides nothing in a row that has no higher value. A block finds those from one row's bits, so the
// mask is read again only there.
TILEWISE_DEVICE void reveal_blind_rows(const jobs::BlockMaskPass& job) {
    const jobs::Marks& marks = job.marks;
    const int keys = longest_sequence(job);
    for (int64_t row = ptx::block_index(); row < marks.rows(); row += ptx::grid_blocks()) {
        uint64_t seen = 0;
        for (int block = ptx::thread_index(); block < ceil_div(keys, kBlockKeys);
             block += ptx::block_threads())
            seen |= marks.tokens[row * marks.blocks + block] & range_bits({0, keys}, block);
        if (!ptx::sync_block_any(seen != 0)) reveal_row(job, row, keys);
    }
}

TILEWISE_KERNEL(mark, jobs::BlockMaskPass, kOpThreads, mark_blocks)
TILEWISE_KERNEL(reveal, jobs::BlockMaskPass, kOpThreads, reveal_blind_rows)

}  // namespace tilewise::cuda
