// wgmma. Each warp makes its own 16 rows in its own time, since the manual has no warp wait for another.
#pragma once

namespace tilewise::cuda::emulator {

// At a block's start.
void reset_warpgroups();

// At a thread's end.
void check_products_finished();

// At a barrier of the block: whether the four warps of every group have made the same products.
bool warpgroups_agree();

}  // namespace tilewise::cuda::emulator
