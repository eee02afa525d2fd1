// The prefill kernel with mma, for any GPU from sm_80.
#include "backends/cuda/kernels/attention/prefill_tile.h"

namespace tilewise::cuda {

template <Format kHalf, int kWidth>
struct WarpProducts {
    static constexpr int kRowsAtOnce = jobs::kWarpRows;

    static TILEWISE_DEVICE void publish() {}

    static TILEWISE_DEVICE void score_keys(const jobs::Attention& job, Fragment& scores) {
        if (const float* scales = key_scales<kHalf>(job)) return score_quantized_keys(scales, scores);
        TILEWISE_UNROLL
        for (int block = 0; block < kBlocks; ++block) {
            const QueryBlock queries(block);
            TILEWISE_UNROLL
            for (int group = 0; group < 8; ++group) queries.multiply(group, scores[group]);
        }
    }

    static TILEWISE_DEVICE void sum_values(const Weights& weights, Fragment (&sums)[kWidth / kPanelValues]) {
        const int start = panel_offset(kBlockKeys, lane_index() % 16, lane_index() / 16 * kChunkBytes);
        TILEWISE_UNROLL
        for (int part = 0; part < 4; ++part) {
            TILEWISE_UNROLL
            for (int group = 0; group < kWidth / 8; group += 2) {
                uint32_t values[4];
                ptx::load_transposed_matrices(
                    values, Matrices::values() + moved_along(start, kBlockKeys, group * kChunkBytes) +
                                16 * part * kPanelBytes);
                ptx::mma<kHalf>(sums[group / 8][group % 8], weights[part], values[0], values[1]);
                ptx::mma<kHalf>(sums[group / 8][group % 8 + 1], weights[part], values[2], values[3]);
            }
        }
    }

private:
    using Matrices = PrefillMatrices<kWidth>;
    static constexpr int kBlocks = kWidth / kQuantBlock;

    // 32 columns of the warp's queries.
    struct QueryBlock {
        uint32_t halves[2][4]{};
        int key_offset;

        explicit TILEWISE_DEVICE QueryBlock(int block) {
            const int lane = lane_index();
            const int start = panel_offset(kGroupRows, warp_index() % 4 * jobs::kWarpRows + lane % 16,
                                           lane / 16 * kChunkBytes);
            TILEWISE_UNROLL
            for (int half = 0; half < 2; ++half)
                ptx::load_matrices(halves[half], Matrices::queries() +
                                                     moved_along(start, kGroupRows, 64 * block + 32 * half));
            key_offset = moved_along(panel_offset(kBlockKeys, lane % 8, lane / 8 * kChunkBytes), kBlockKeys,
                                     64 * block);
        }

        // By a group of 8 keys.
        TILEWISE_DEVICE void multiply(int group, float (&sums)[4]) const {
            uint32_t keys[4];
            ptx::load_matrices(keys, Matrices::keys() + key_offset + 8 * group * kPanelBytes);
            ptx::mma<kHalf>(sums, halves[0], keys[0], keys[1]);
            ptx::mma<kHalf>(sums, halves[1], keys[2], keys[3]);
        }
    };

    // Two groups at a time, since the products of all eight would not fit the registers beside the scores.
    static TILEWISE_DEVICE void score_quantized_keys(const float* scales, Fragment& scores) {
        TILEWISE_UNROLL
        for (int pair = 0; pair < 8; pair += 2) {
            TILEWISE_NO_UNROLL
            for (int block = 0; block < kBlocks; ++block) {
                const QueryBlock queries(block);
                TILEWISE_UNROLL
                for (int group = pair; group < pair + 2; ++group) {
                    float dots[4]{};
                    queries.multiply(group, dots);
                    TILEWISE_UNROLL
                    for (int cell = 0; cell < 4; ++cell) {
                        const int key = 8 * group + SixteenKeys::first_key() + cell % 2;
                        scores[group][cell] =
                            fmaf(dots[cell], scales[key * kBlocks + block], scores[group][cell]);
                    }
                }
            }
        }
    }
};

template <Format kHalf, int kWidth>
using WarpTile = PrefillTile<kHalf, kWidth, WarpProducts<kHalf, kWidth>>;

TILEWISE_MATRIX_KERNELS(warp_tile, WarpTile, jobs::kPrefillThreads)

}  // namespace tilewise::cuda
