// Decode. Keys lie on the MMA's tall side and the tile's 8 rows on its narrow one: S' = K Q' and O' = V' P'.
// Each warp walks steps of 16 keys by itself, through a ring of copies, so the loop has no block-wide
// barrier.
#include "backends/cuda/kernels/attention/attend.h"
#include "backends/cuda/kernels/attention/operands.h"

namespace tilewise::cuda {

template <Format kHalf, int kSize>
class DecodeTile {
public:
    static constexpr int kWidth = kSize;
    static constexpr bool kIsDecode = true;
    static constexpr bool kIsNarrow = kHalf == Format::f16;

    static TILEWISE_DEVICE States walk(const jobs::Attention& job, const Tile& tile) {
        Walker<kStepKeys> walker(tile, warp_index(), block_warps());
        const int own_key = lane_index() % kStepKeys;

        // The page numbers of the first steps are all asked for before any is needed.
        Step steps[kStages + 1];
        RawSlot slots[kStages + 1];
        TILEWISE_UNROLL
        for (int stage = 0; stage <= kStages; ++stage) {
            steps[stage] = walker.next(job, tile);
            slots[stage] = locate_key(job, tile, steps[stage], own_key);
        }
        bool met_wrong_page = false;
        TILEWISE_NO_UNROLL
        for (int stage = 0; stage < kStages; ++stage) {
            met_wrong_page |= has_wrong_page(slots[0], job.keys);
            fetch(job, tile, slots[0], stage);
            shift_in(slots, {});
        }

        prepare_queries<kHalf, kWidth, 1, jobs::kDecodeRows>(job, tile, ptx::shared_memory(), 0);
        ptx::sync_block();
        // The fetches above may have said so before the note was cleared.
        if (met_wrong_page) notes_of(job).met_wrong_page = 1;
        const int rows[2] = {tile_row_of<1>(job, lane_index() % 4 * 2),
                             tile_row_of<1>(job, lane_index() % 4 * 2 + 1)};
        Softmax<Layout> softmax(tile, rows[0], rows[1]);
        float sums[kWidth / 16][4]{};

        for (int stage = 0; steps[0].exists(); stage = stage + 1 < kStages ? stage + 1 : 0) {
            ptx::wait_for_copies<kStages - 1>();
            ptx::sync_warp();
            const uint32_t spoiled = wait_and_convert(job, steps[0], stage);

            float scores[4]{};
            float rescale[2];
            score_keys(job, keys_in(stage).matrix, scores);
            softmax.template weigh<kHalf>(job, tile, steps[0], scores, rescale);
            softmax.spoil(spoiled);
            sum_values(values_in(stage).matrix, scores, rescale, sums);

            ptx::sync_warp();
            fetch(job, tile, slots[0], stage);
            shift_in(steps, walker.next(job, tile));
            slots[0] = locate_key(job, tile, steps[kStages], own_key);
        }
        return leave_states(job, softmax, rows, sums);
    }

private:
    static constexpr int kStepKeys = jobs::kDecodeStepKeys;
    static constexpr int kStages = jobs::decode_stages(kWidth);
    using Layout = TwoKeys<kStepKeys / 2>;
    using Rows = CacheRows<kHalf, kWidth, kStepKeys>;
    static constexpr int kQueryBytes = jobs::kDecodeRows * Rows::kRowBytes;
    static constexpr int kRingBytes = 2 * kStages * Rows::kMatrixBytes;

    static TILEWISE_DEVICE std::byte* ring() {
        return ptx::shared_memory() + kQueryBytes + warp_index() * kRingBytes;
    }
    static TILEWISE_DEVICE Rows keys_in(int stage) {
        return {ring() + 2 * stage * Rows::kMatrixBytes, 0, kStepKeys};
    }
    static TILEWISE_DEVICE Rows values_in(int stage) {
        return {keys_in(stage).matrix + Rows::kMatrixBytes, 0, kStepKeys};
    }
    static TILEWISE_DEVICE float* own_scales(const jobs::Attention& job) {
        float* all = key_scales<kHalf>(job);
        return all != nullptr ? all + warp_index() * kStepKeys * Rows::kScales : nullptr;
    }

    // Past the last step the group is empty, which keeps the count of groups even.
    static TILEWISE_DEVICE void fetch(const jobs::Attention& job, const Tile& tile, const RawSlot& slot,
                                      int stage) {
        if (ptx::ballot(slot.column >= 0) != 0) {
            keys_in(stage).fetch(job.k, cache_row(job, job.k, tile, slot));
            values_in(stage).fetch(job.v, cache_row(job, job.v, tile, slot));
        }
        ptx::commit_copies();
    }

    // Makes a stage that has landed fit to multiply, and returns the keys that were quarantined.
    static TILEWISE_DEVICE uint32_t wait_and_convert(const jobs::Attention& job, const Step& step,
                                                     int stage) {
        if (job.k.format == kHalf && job.v.format == kHalf && !step.differs_by_row()) return 0;
        if (job.k.format != kHalf) keys_in(stage).widen(job.k.format, own_scales(job));
        if (job.v.format != kHalf) values_in(stage).widen(job.v.format, nullptr);
        const uint32_t spoiled = step.differs_by_row() ? values_in(stage).quarantine() : 0;
        ptx::sync_warp();
        return spoiled;
    }

    static TILEWISE_DEVICE void score_keys(const jobs::Attention& job, const std::byte* keys,
                                           float (&scores)[4]) {
        const int lane = lane_index();
        const int query_start = panel_offset(jobs::kDecodeRows, lane % 8, lane / 8 * kChunkBytes);
        const int key_start = panel_offset(kStepKeys, lane % 16, lane / 16 * kChunkBytes);
        const float* scales = own_scales(job);
        TILEWISE_UNROLL
        for (int block = 0; block < Rows::kScales; ++block) {
            uint32_t first_half[4];
            uint32_t second_half[4];
            uint32_t queries[4];
            ptx::load_matrices(first_half, keys + moved_along(key_start, kStepKeys, 64 * block));
            ptx::load_matrices(second_half, keys + moved_along(key_start, kStepKeys, 64 * block + 32));
            ptx::load_matrices(
                queries, ptx::shared_memory() + moved_along(query_start, jobs::kDecodeRows, 64 * block));
            float dots[4]{};
            ptx::mma<kHalf>(dots, first_half, queries[0], queries[1]);
            ptx::mma<kHalf>(dots, second_half, queries[2], queries[3]);
            TILEWISE_UNROLL
            for (int cell = 0; cell < 4; ++cell) {
                const int key = Layout::first_key() + Layout::key(cell / 2);
                scores[cell] = fmaf(
                    dots[cell], scales != nullptr ? scales[key * Rows::kScales + block] : 1.0F, scores[cell]);
            }
        }
    }

    static TILEWISE_DEVICE void sum_values(const std::byte* values, const float (&weights)[4],
                                           const float (&rescale)[2], float (&sums)[kWidth / 16][4]) {
        const int lane = lane_index();
        const int start = panel_offset(kStepKeys, lane % 8 + lane / 16 * 8, lane / 8 % 2 * kChunkBytes);
        const uint32_t early = ptx::transpose_matrix(ptx::pack<kHalf>(weights[0], weights[1]));
        const uint32_t late = ptx::transpose_matrix(ptx::pack<kHalf>(weights[2], weights[3]));
        TILEWISE_UNROLL
        for (int group = 0; group < kWidth / 16; ++group) {
            uint32_t parts[4];
            ptx::load_transposed_matrices(parts, values + moved_along(start, kStepKeys, 32 * group));
            // An MMA rounds toward zero, which would add up over a long KV split.
            float added[4]{};
            ptx::mma<kHalf>(added, parts, early, late);
            TILEWISE_UNROLL
            for (int cell = 0; cell < 4; ++cell)
                sums[group][cell] = fmaf(sums[group][cell], rescale[cell % 2], added[cell]);
        }
    }

    // Each warp's go where its ring was.
    static TILEWISE_DEVICE States leave_states(const jobs::Attention& job, const Softmax<Layout>& softmax,
                                               const int (&rows)[2], const float (&sums)[kWidth / 16][4]) {
        constexpr int kStateBytes = jobs::state_bytes(kWidth);
        const bool paired = job.pairs_rows != 0;
        const auto leave = [&](int h) {
            std::byte* state = ring() + rows[h] * kStateBytes;
            const Quad header = softmax.header(h);
            if (lane_index() < 4) at<Quad>(state) = header;
            TILEWISE_UNROLL
            for (int eighth = 0; eighth < kWidth / 8; ++eighth) {
                const float* pair = &sums[eighth / 2][eighth % 2 * 2];
                at<float>(state + jobs::state_bytes(8 * eighth + lane_index() / 4)) =
                    paired ? pair[0] + pair[1] : pair[h];
            }
        };
        leave(0);
        if (!paired) leave(1);
        return {ptx::shared_memory() + kQueryBytes, kStateBytes, block_warps(), kRingBytes};
    }
};

TILEWISE_MATRIX_KERNELS(decode_tile, DecodeTile, jobs::kDecodeThreads)

}  // namespace tilewise::cuda
