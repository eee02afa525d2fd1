// The marking pass. A warp reads one band's rows of the mask over one block of keys, four rows at a time.
#include "backends/cuda/kernels/values.h"

namespace tilewise::cuda {

TILEWISE_DEVICE void mark_block(const jobs::Marking& job, int64_t index) {
    const jobs::Marks& marks = job.marks;
    const auto block = static_cast<int>(index % marks.blocks);
    const auto band = static_cast<int>(index / marks.blocks % marks.band_count);
    const int64_t matrix = index / marks.blocks / marks.band_count;
    const int byte = lane_index() % 8;
    const int first_key = block * static_cast<int>(kBlockKeys) + 8 * byte;
    const int64_t first_token = int64_t{band} * marks.band_tokens;
    const auto end_token = lesser<int64_t>(first_token + marks.band_tokens, marks.token_count);

    // A byte each for the keys that some token sees, that some token does not, and that have a bias.
    uint32_t found = 0;
    for (int64_t token = first_token + lane_index() / 8; token < end_token; token += kLanes / 8) {
        const Eight mask = load_eight_values(
            job.mask, job.mask.row(matrix / marks.heads, matrix % marks.heads, token), first_key);
        uint32_t seen = 0;
        TILEWISE_UNROLL
        for (int i = 0; i < 8; ++i) {
            if (mask.values[i] == -kInfinity || i >= job.mask.size - first_key) continue;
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
    jobs::Mark& mark = marks.bands[index];
    reinterpret_cast<uint8_t*>(&mark.seen_by_any)[byte] = static_cast<uint8_t>(found);
    reinterpret_cast<uint8_t*>(&mark.seen_by_all)[byte] = static_cast<uint8_t>(~found >> 8);
    if (byte == 0) mark.is_biased = is_biased ? 1 : 0;
}

TILEWISE_DEVICE void mark_blocks(const jobs::Marking& job) {
    for (int64_t index = grid_warp_index(); index < job.marks.count(job.marks.band_count);
         index += grid_warps())
        mark_block(job, index);
}

TILEWISE_KERNEL(mark, jobs::Marking, kOpThreads, mark_blocks)

}  // namespace tilewise::cuda
