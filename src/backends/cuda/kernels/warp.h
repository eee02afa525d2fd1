// Memory accesses and warp-wide sums, which every kernel uses.
#pragma once

#include <cmath>

#include "backends/cuda/kernels/jobs.h"
#include "backends/cuda/kernels/ptx.h"

namespace tilewise::cuda {

TILEWISE_DEVICE int lane_index() { return ptx::thread_index() & (kLanes - 1); }
TILEWISE_DEVICE int warp_index() { return ptx::thread_index() / kLanes; }
TILEWISE_DEVICE int block_warps() { return ptx::block_threads() / kLanes; }
TILEWISE_DEVICE int64_t grid_warp_index() {
    return int64_t{ptx::block_index()} * block_warps() + warp_index();
}
TILEWISE_DEVICE int64_t grid_warps() { return int64_t{ptx::grid_blocks()} * block_warps(); }

template <class T>
TILEWISE_DEVICE T& at(std::byte* address) {
    return *reinterpret_cast<T*>(address);
}
template <class T>
TILEWISE_DEVICE T load(const std::byte* address) {
    return *reinterpret_cast<const T*>(address);
}

// Calls visit(0) to visit(kCount - 1). Each index is a constant once compiled, so it can pick a register.
template <int kCount, class Visit>
TILEWISE_DEVICE void unrolled(Visit visit) {
    TILEWISE_UNROLL
    for (int index = 0; index < kCount; ++index) visit(index);
}

// Combines the values of the lanes whose numbers differ only in the bits from kFirstGap to below kEndGap.
template <int kFirstGap = 1, int kEndGap = kLanes, class Number, class Combine>
TILEWISE_DEVICE Number reduce_lanes(Number value, Combine combine) {
    TILEWISE_UNROLL
    for (int gap = kFirstGap; gap < kEndGap; gap *= 2) value = combine(value, ptx::shuffle_xor(value, gap));
    return value;
}

template <int kFirstGap = 1, int kEndGap = kLanes, class Number>
TILEWISE_DEVICE Number sum_lanes(Number value) {
    return reduce_lanes<kFirstGap, kEndGap>(value, [](Number a, Number b) { return a + b; });
}

template <int kFirstGap = 1, int kEndGap = kLanes>
TILEWISE_DEVICE float max_lanes(float value) {
    return reduce_lanes<kFirstGap, kEndGap>(value, [](float a, float b) { return fmaxf(a, b); });
}

// The inclusive prefix sum over a warp. Only the first `lanes` lanes get it right.
template <class Number>
TILEWISE_DEVICE Number running_sum(Number value, int lanes) {
    TILEWISE_NO_UNROLL
    for (int gap = 1; gap < lanes; gap *= 2) {
        const Number lower = ptx::shuffle(value, (lane_index() - gap) & (kLanes - 1));
        if (lane_index() >= gap) value += lower;
    }
    return value;
}

// Drops the first entry, and adds a last. A loop that is not unrolled can thus work on registers.
template <class T, int kCount>
TILEWISE_DEVICE void shift_in(T (&queue)[kCount], T added) {
    TILEWISE_UNROLL
    for (int place = 0; place + 1 < kCount; ++place) queue[place] = queue[place + 1];
    queue[kCount - 1] = added;
}

}  // namespace tilewise::cuda
