// The decode kernel, for tiles of up to 8 rows. Each warp takes its own steps of 16 keys through a ring of
// asynchronous copies, so the KV loop has no block-wide barrier.
#include "backends/cuda/kernels/attention/attend.h"
#include "backends/cuda/kernels/attention/operands.h"
#include "backends/cuda/kernels/attention/score_mask.h"
#include "backends/cuda/kernels/tiles/mma.h"

namespace tilewise::cuda {

template <Format kHalf, int kSize>
class DecodeKernel {
public:
    static constexpr int kWidth = kSize;
    static constexpr bool kIsDecode = true;
    static constexpr bool kHasF16Weights = kHalf == Format::f16;

    static TILEWISE_DEVICE States kv_loop(const jobs::Attention& job, const Tile& tile) {
        KvSteps<kStepKeys> kv_steps(tile, warp_index(), block_warps());
        const int own_key = lane_index() % kStepKeys;

        // The page numbers of the first steps are all asked for before any is needed.
        Step steps[kStages + 1];
        RawSlot slots[kStages + 1];
        TILEWISE_UNROLL
        for (int stage = 0; stage <= kStages; ++stage) {
            steps[stage] = kv_steps.next(job, tile);
            slots[stage] = locate_key(job, tile, steps[stage], own_key);
        }
        bool met_wrong_page = false;
        TILEWISE_NO_UNROLL
        for (int stage = 0; stage < kStages; ++stage) {
            met_wrong_page |= has_wrong_page(slots[0], job.keys);
            fetch(job, tile, slots[0], stage);
            shift_in(slots, {});
        }

        const QueryTile q{ptx::shared_memory()};
        load_queries<Scores>(job, tile, q, 0);
        ptx::sync_block();
        // The fetches above may have noted a wrong page before attend() cleared the note.
        if (met_wrong_page) notes_of(job).met_wrong_page = 1;
        ScoreMask<Scores> mask(job, tile, 0);
        OnlineSoftmax softmax;
        RegisterTile<TransposedLayout, kWidth> o;

        for (int stage = 0; steps[0].exists(); stage = stage + 1 < kStages ? stage + 1 : 0) {
            const uint32_t spoiled_keys = wait_and_convert(job, steps[0], stage);

            Scores s = TransposedMma::multiply_transposed(q, k(job, stage));
            mask.apply(steps[0], s);
            const RowVector rescale = softmax.raise_row_max(s);
            const Scores p = softmax.weights(s, tile.weight_exponent);
            softmax.add_to_row_sum(rescale, p);
            mask.spoil_rows_that_saw(spoiled_keys, softmax);
            // O stays out of the MMA, whose rounding toward zero would add up over a long KV split.
            o.rescale_and_add(rescale, TransposedMma::multiply(round_weights<kHalf>(job, p), v(stage)));

            ptx::sync_warp();
            fetch(job, tile, slots[0], stage);
            shift_in(steps, kv_steps.next(job, tile));
            slots[0] = locate_key(job, tile, steps[kStages], own_key);
        }
        softmax.store_states(job, o, 0, ring());
        return {q.data + QueryTile::kBytes, jobs::state_bytes(kWidth), block_warps(), kRingBytes};
    }

private:
    static constexpr int kStepKeys = jobs::kDecodeStepKeys;
    static constexpr int kStages = jobs::decode_stages(kWidth);
    using Scores = RegisterTile<TransposedLayout, kStepKeys>;
    using QueryTile = SharedTile<kHalf, jobs::kDecodeRows, kWidth>;
    using KvTile = SharedTile<kHalf, kStepKeys, kWidth>;
    static constexpr int kRingBytes = 2 * kStages * KvTile::kBytes;

    // Shared memory holds Q, and a ring of K and V for each warp, which its states replace in the end.
    static TILEWISE_DEVICE std::byte* ring() {
        return ptx::shared_memory() + QueryTile::kBytes + warp_index() * kRingBytes;
    }
    static TILEWISE_DEVICE KvTile k(const jobs::Attention& job, int stage) {
        return {ring() + 2 * stage * KvTile::kBytes,
                key_scales<kHalf>(job, warp_index() * kStepKeys * KvTile::kRowBlocks)};
    }
    static TILEWISE_DEVICE KvTile v(int stage) { return {ring() + (2 * stage + 1) * KvTile::kBytes}; }
    static TILEWISE_DEVICE KvLoader<kHalf, kStepKeys, kWidth> loader(const KvTile& target) {
        return {target, 0, kStepKeys};
    }

    // Past the last step this commits an empty group of copies, since the waits count groups.
    static TILEWISE_DEVICE void fetch(const jobs::Attention& job, const Tile& tile, const RawSlot& slot,
                                      int stage) {
        if (ptx::ballot(slot.column >= 0) != 0) {
            loader(k(job, stage)).fetch(job.k, cache_row(job, job.k, tile, slot));
            loader(v(stage)).fetch(job.v, cache_row(job, job.v, tile, slot));
        }
        ptx::commit_copies();
    }

    // Waits for a stage, makes it fit to multiply, and returns the keys that were quarantined.
    static TILEWISE_DEVICE uint32_t wait_and_convert(const jobs::Attention& job, const Step& step,
                                                     int stage) {
        ptx::wait_for_copies<kStages - 1>();
        ptx::sync_warp();
        if (job.k.format == kHalf && job.v.format == kHalf && !step.differs_by_row()) return 0;
        if (job.k.format != kHalf) loader(k(job, stage)).widen(job.k.format);
        if (job.v.format != kHalf) loader(v(stage)).widen(job.v.format);
        const uint32_t spoiled = step.differs_by_row() ? loader(v(stage)).quarantine() : 0;
        ptx::sync_warp();
        return spoiled;
    }
};

TILEWISE_MATRIX_KERNELS(decode_tile, DecodeKernel, jobs::kDecodeThreads)

}  // namespace tilewise::cuda
