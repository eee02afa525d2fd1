// The one kernel source. A file in isa/ includes it after the prelude and its own header from simd/.
#pragma once

#include "backends/cpu/kernels/decode_tile.h"
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/mark.h"
#include "backends/cpu/kernels/prefill_tile.h"
#include "backends/cpu/matmul/all.h"

namespace tilewise::cpu::TILEWISE_ISA {

// Half of the smallest second-level cache that processors with such vectors tend to have. Fixed rather than
// asked for, so that like machines give like bits.
constexpr int64_t kFastMemoryBytes = (kLanes > 8 ? 512 : 256) << 10;

inline void measure_kv_split(const SplitJob& job, Arena& arena) {
    if (job.tile().kind == TileKind::decode) {
        const DecodeTile tile(job, arena);
    } else {
        const PrefillTile tile(job, arena);
    }
    const CarefulRows rows(job.op, job.map, arena);
}

inline void run_kv_split(const SplitJob& job, Arena& arena) {
    SplitJob attempt = job;
    for (bool is_done = false; !is_done; attempt.keeps_floats = true) {
        Arena scratch = arena;
        is_done = job.tile().kind == TileKind::decode ? DecodeTile(attempt, scratch).run()
                                                      : PrefillTile(attempt, scratch).run();
    }
}

consteval KernelSet kernel_set(std::string_view name) {
    return {name,        kDecodeTileRows,           kMicrotileRows, kFastMemoryBytes,
            mark_row,    measure_kv_split,          run_kv_split,   merge_states,
            finish_rows, {prepare_inputs, multiply}};
}

}  // namespace tilewise::cpu::TILEWISE_ISA
