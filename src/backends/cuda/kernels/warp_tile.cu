// The tall tile with mma, for any GPU from sm_80.
#include "backends/cuda/kernels/attention/tall_tile.h"

namespace tilewise::cuda {

template <Format kHalf, int kWidth>
struct WarpProducts {
    static constexpr int kRowsAtOnce = jobs::kWarpRows;

    static TILEWISE_DEVICE void publish() {}

    static TILEWISE_DEVICE void score_keys(const jobs::Attention& job, Fragment& scores) {
        const float* scales = key_scales<kHalf>(job);
        if (scales == nullptr) {
            TILEWISE_UNROLL
            for (int block = 0; block < kBlocks; ++block)
                multiply_block(block, [&](int group, auto add_to) { add_to(scores[group]); });
            return;
        }
        TILEWISE_NO_UNROLL
        for (int block = 0; block < kBlocks; ++block) {
            multiply_block(block, [&](int group, auto add_to) {
                float dots[4]{};
                add_to(dots);
                TILEWISE_UNROLL
                for (int cell = 0; cell < 4; ++cell) {
                    const int key = 8 * group + SixteenKeys::first_key() + cell % 2;
                    scores[group][cell] =
                        fmaf(dots[cell], scales[key * kBlocks + block], scores[group][cell]);
                }
            });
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
    using Matrices = TallMatrices<kWidth>;
    static constexpr int kBlocks = kWidth / kQuantBlock;

    // For 32 columns. use(group, add_to) names the sums of each group of 8 keys, by calling add_to(sums).
    template <class Use>
    static TILEWISE_DEVICE void multiply_block(int block, Use use) {
        const int lane = lane_index();
        const int query_start =
            panel_offset(kGroupRows, warp_index() % 4 * jobs::kWarpRows + lane % 16, lane / 16 * kChunkBytes);
        const int key_start = panel_offset(kBlockKeys, lane % 8, lane / 8 * kChunkBytes);
        uint32_t queries[2][4];
        TILEWISE_UNROLL
        for (int half = 0; half < 2; ++half) {
            ptx::load_matrices(queries[half], Matrices::queries() + moved_along(query_start, kGroupRows,
                                                                                64 * block + 32 * half));
        }
        TILEWISE_UNROLL
        for (int group = 0; group < 8; ++group) {
            uint32_t keys[4];
            ptx::load_matrices(keys, Matrices::keys() + moved_along(key_start, kBlockKeys, 64 * block) +
                                         8 * group * kPanelBytes);
            use(group, [&](float(&sums)[4]) {
                ptx::mma<kHalf>(sums, queries[0], keys[0], keys[1]);
                ptx::mma<kHalf>(sums, queries[1], keys[2], keys[3]);
            });
        }
    }
};

template <Format kHalf, int kWidth>
using WarpTile = TallTile<kHalf, kWidth, WarpProducts<kHalf, kWidth>>;

TILEWISE_MATRIX_KERNELS(warp_tile, WarpTile, jobs::kTallThreads)

}  // namespace tilewise::cuda
