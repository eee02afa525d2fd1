// The prefill kernel: each warp has 16 rows, and all share blocks of 64 keys. V is on its way while the
// scores are computed, and the next K while the values are summed. `Products` has the matrix instructions.
#pragma once

#include "backends/cuda/kernels/attention/attend.h"
#include "backends/cuda/kernels/attention/operands.h"

namespace tilewise::cuda {

// A warp's 16 rows by 64 columns, as both mma and wgmma leave them.
using Fragment = float[8][4];

// The same rows of weights, as four operands of 16 keys.
using Weights = uint32_t[4][4];

struct SixteenKeys {
    static constexpr int kStepKeys = kBlockKeys;
    static constexpr int kKeys = 16;
    static constexpr int kFirstGap = 1;
    static constexpr int kEndGap = 4;

    static TILEWISE_DEVICE int first_key() { return lane_index() % 4 * 2; }
    static TILEWISE_DEVICE int key(int i) { return i / 2 * 8 + i % 2; }
    static TILEWISE_DEVICE float& cell(Fragment& scores, int h, int i) {
        return scores[i / 2][2 * h + i % 2];
    }
};

// Of a group of four warps.
constexpr int kGroupRows = 4 * jobs::kWarpRows;

// K, V, and a Q for each group of warps, in that order. All have the same size.
template <int kWidth>
struct PrefillMatrices {
    static constexpr int kMatrixBytes = kBlockKeys * 2 * kWidth;

    static TILEWISE_DEVICE std::byte* keys() { return ptx::shared_memory(); }
    static TILEWISE_DEVICE std::byte* values() { return keys() + kMatrixBytes; }
    static TILEWISE_DEVICE std::byte* queries() { return values() + (1 + warp_index() / 4) * kMatrixBytes; }
};

template <Format kHalf, int kSize, class Products>
class PrefillTile {
public:
    static constexpr int kWidth = kSize;
    static constexpr bool kIsDecode = false;
    static constexpr bool kIsNarrow = kHalf == Format::f16;

    static TILEWISE_DEVICE States walk(const jobs::Attention& job, const Tile& tile) {
        Walker<kBlockKeys> walker(tile, 0, 1);
        Step step = walker.next(job, tile);
        RawSlot slot = locate_key(job, tile, step, own_key());
        if (step.exists()) fetch(job, tile, job.k, Matrices::keys(), slot);
        prepare_queries<kHalf, kWidth, 8, kGroupRows>(job, tile, Matrices::queries(),
                                                      warp_index() / 4 * kGroupRows);

        const int first_row = warp_index() * jobs::kWarpRows / Products::kRowsAtOnce * Products::kRowsAtOnce;
        const bool computes = tile_row_of<8>(job, first_row) < tile.rows;
        Softmax<SixteenKeys> softmax(tile, own_row(job, 0), own_row(job, 1));
        Fragment sums[kPanels]{};

        while (step.exists()) {
            wait_and_convert(job, job.k, Matrices::keys(), key_scales<kHalf>(job), false);
            ptx::sync_block();
            fetch(job, tile, job.v, Matrices::values(), slot);
            const Step next = walker.next(job, tile);
            slot = locate_key(job, tile, next, own_key());
            const int next_block = next.exists() ? next.first_key / static_cast<int>(kBlockKeys) : -1;

            Weights weights{};
            if (computes) {
                Fragment scores{};
                float rescale[2];
                Products::score_keys(job, scores);
                softmax.template weigh<kHalf>(job, tile, step, scores, rescale);
                pack_weights(scores, weights);
                shrink(rescale, sums);
            }

            wait_and_convert(job, job.v, Matrices::values(), nullptr, step.differs_by_row());
            ptx::sync_block();
            if (next_block >= 0) fetch(job, tile, job.k, Matrices::keys(), slot);
            if (step.differs_by_row()) softmax.spoil(notes_of(job).spoiled_keys);
            if (computes) Products::sum_values(weights, sums);
            if (next_block < 0) break;
            // Looking again is cheaper than the registers that would keep it.
            step = step_at<kBlockKeys>(job, tile, next_block);
        }
        ptx::sync_block();
        return leave_states(job, softmax, sums);
    }

private:
    static constexpr int kPanels = kWidth / kPanelValues;
    using Matrices = PrefillMatrices<kWidth>;
    using Rows = CacheRows<kHalf, kWidth, kBlockKeys>;

    static TILEWISE_DEVICE int own_row(const jobs::Attention& job, int h) {
        return tile_row_of<8>(job, warp_index() * jobs::kWarpRows + lane_index() / 4 + 8 * h);
    }

    // There are four warps or eight.
    static TILEWISE_DEVICE int warp_keys() { return block_warps() == 4 ? 16 : 8; }
    static TILEWISE_DEVICE int own_key() {
        return warp_index() * warp_keys() + (lane_index() & (warp_keys() - 1));
    }
    static TILEWISE_DEVICE Rows own_rows(std::byte* matrix) {
        return {matrix, warp_index() * warp_keys(), warp_keys()};
    }

    static TILEWISE_DEVICE void fetch(const jobs::Attention& job, const Tile& tile, const jobs::View& cache,
                                      std::byte* matrix, const RawSlot& slot) {
        own_rows(matrix).fetch(cache, cache_row(job, cache, tile, slot));
        ptx::commit_copies();
    }

    // Waits for the warp's rows, and makes them fit to multiply. A barrier must follow.
    static TILEWISE_DEVICE void wait_and_convert(const jobs::Attention& job, const jobs::View& cache,
                                                 std::byte* matrix, float* scales, bool quarantines) {
        ptx::wait_for_copies<0>();
        if (cache.format != kHalf || quarantines) ptx::sync_warp();
        if (cache.format != kHalf) own_rows(matrix).widen(cache.format, scales);
        if (quarantines) {
            const uint32_t spoiled = own_rows(matrix).quarantine();
            auto* bytes = reinterpret_cast<uint8_t*>(&notes_of(job).spoiled_keys);
            if (lane_index() < warp_keys() && lane_index() % 8 == 0)
                bytes[own_key() / 8] = static_cast<uint8_t>(spoiled >> lane_index());
        }
        Products::publish();
    }

    static TILEWISE_DEVICE void pack_weights(const Fragment& scores, Weights& weights) {
        TILEWISE_UNROLL
        for (int pair = 0; pair < 16; ++pair) {
            const float* cells = &scores[pair / 2][pair % 2 * 2];
            weights[pair / 4][pair % 4] = ptx::pack<kHalf>(cells[0], cells[1]);
        }
    }

    static TILEWISE_DEVICE void shrink(const float (&rescale)[2], Fragment (&sums)[kPanels]) {
        // After the first blocks, a row's highest score seldom changes.
        if (ptx::ballot(rescale[0] != 1 || rescale[1] != 1) == 0) return;
        TILEWISE_UNROLL
        for (int cell = 0; cell < kPanels * 32; ++cell)
            sums[cell / 32][cell / 4 % 8][cell % 4] *= rescale[cell % 4 / 2];
    }

    // They go where the matrices were.
    static TILEWISE_DEVICE States leave_states(const jobs::Attention& job,
                                               const Softmax<SixteenKeys>& softmax,
                                               const Fragment (&sums)[kPanels]) {
        constexpr int kStateBytes = jobs::state_bytes(kWidth);
        const bool paired = job.pairs_rows != 0;
        const auto leave = [&](int h) {
            std::byte* state = ptx::shared_memory() + own_row(job, h) * kStateBytes;
            const Quad header = softmax.header(h);
            if (lane_index() % 4 == 0) at<Quad>(state) = header;
            TILEWISE_UNROLL
            for (int i = 0; i < kWidth / 4; ++i) {
                const float* cells = &sums[i / 16][i / 2 % 8][i % 2];
                at<float>(state + jobs::state_bytes(SixteenKeys::first_key() + SixteenKeys::key(i))) =
                    paired ? cells[0] + cells[2] : cells[2 * h];
            }
        };
        leave(0);
        if (!paired) leave(1);
        return {ptx::shared_memory(), kStateBytes, 1, 0};
    }
};

}  // namespace tilewise::cuda
