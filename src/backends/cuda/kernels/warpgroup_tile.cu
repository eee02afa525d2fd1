// The prefill kernel with wgmma, for sm_90a. Each group of four warps has 64 rows. It takes no quantized
// keys.
#include "backends/cuda/kernels/attention/prefill_tile.h"

namespace tilewise::cuda {

template <Format kHalf, int kWidth>
struct WarpgroupProducts {
    static constexpr int kRowsAtOnce = kGroupRows;

    static TILEWISE_DEVICE void publish() { ptx::publish_to_warpgroups(); }

    static TILEWISE_DEVICE void score_keys(const jobs::Attention& /*job*/, Fragment& scores) {
        ptx::pin(scores);
        ptx::start_products();
        TILEWISE_UNROLL
        for (int byte = 0; byte < 2 * kWidth; byte += 32) {
            ptx::warpgroup_mma<kHalf>(scores, operand(Matrices::queries(), 0, byte),
                                      operand(Matrices::keys(), 0, byte));
        }
        ptx::finish_products();
        ptx::pin(scores);
    }

    static TILEWISE_DEVICE void sum_values(Weights& weights, Fragment (&sums)[kWidth / kPanelValues]) {
        const auto pin_all = [&] {
            TILEWISE_UNROLL
            for (auto& part : weights) ptx::pin(part);
            TILEWISE_UNROLL
            for (Fragment& panel : sums) ptx::pin(panel);
        };
        pin_all();
        ptx::start_products();
        TILEWISE_UNROLL
        for (int part = 0; part < 4; ++part) {
            TILEWISE_UNROLL
            for (int panel = 0; panel < kWidth / kPanelValues; ++panel)
                ptx::warpgroup_mma_transposed<kHalf>(
                    sums[panel], weights[part], operand(Matrices::values(), 16 * part, panel * kPanelBytes));
        }
        ptx::finish_products();
        pin_all();
    }

private:
    using Matrices = PrefillMatrices<kWidth>;

    static TILEWISE_DEVICE uint64_t operand(const std::byte* matrix, int first_row, int byte) {
        return panel_descriptor(ptx::shared_address(matrix) + panel_offset(kBlockKeys, first_row, byte));
    }
};

template <Format kHalf, int kWidth>
using WarpgroupTile = PrefillTile<kHalf, kWidth, WarpgroupProducts<kHalf, kWidth>>;

TILEWISE_MATRIX_KERNELS(warpgroup_tile, WarpgroupTile, jobs::kPrefillThreads)

}  // namespace tilewise::cuda
