// Multiplies tiles with wgmma, on sm_90a. Four warps make each call together, and each gets 16 of the 64
// rows.
#pragma once

#include "backends/cuda/kernels/tiles/register_tile.h"
#include "backends/cuda/kernels/tiles/shared_tile.h"

namespace tilewise::cuda {

struct WarpgroupMma {
    static constexpr int kWarps = 4;

    // Must come between a thread's stores to an operand and the barrier before its use.
    static TILEWISE_DEVICE void publish_stores() { ptx::publish_to_warpgroups(); }

    // A B^T. B must have no scales.
    template <Format kHalf, int kDepth>
    static TILEWISE_DEVICE auto multiply_transposed(const SharedTile<kHalf, 64, kDepth>& a,
                                                    const SharedTile<kHalf, 64, kDepth>& b) {
        RegisterTile<MmaLayout, 64> d;
        pin(d);
        ptx::start_products();
        unrolled<kDepth / 16>([&](int step) {
            ptx::warpgroup_mma<kHalf>(d.fragments, a.descriptor(0, 16 * step), b.descriptor(0, 16 * step));
        });
        ptx::finish_products();
        pin(d);
        return d;
    }

    // D += A B
    template <Format kHalf, int kColumns, int kDepth>
    static TILEWISE_DEVICE void add_product(RegisterTile<MmaLayout, kColumns>& d,
                                            OperandTile<kHalf, MmaLayout, kDepth>& a,
                                            const SharedTile<kHalf, kDepth, kColumns>& b) {
        pin(a, d);
        ptx::start_products();
        unrolled<kDepth / 16>([&](int step) {
            unrolled<kColumns / kPanelValues>([&](int panel) {
                ptx::warpgroup_mma_transposed<kHalf>(&d.fragments[8 * panel], a.fragments[step],
                                                     b.descriptor(16 * step, panel * kPanelValues));
            });
        });
        ptx::finish_products();
        pin(a, d);
    }

private:
    template <class... Tiles>
    static TILEWISE_DEVICE void pin(Tiles&... tiles) {
        (unrolled<std::extent_v<decltype(tiles.fragments)>>([&](int n) { ptx::pin(tiles.fragments[n]); }),
         ...);
    }
};

}  // namespace tilewise::cuda
