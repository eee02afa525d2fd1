// The one kernel source. A file in isa/ includes it after the prelude and its own header from simd/.
#pragma once

#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/low_tile.h"
#include "backends/cpu/kernels/mark.h"
#include "backends/cpu/kernels/tall_tile.h"
#include "backends/cpu/products/all.h"

namespace tilewise::cpu::TILEWISE_ISA {

// Half of the smallest second-level cache that processors with such vectors tend to have. Fixed rather than
// asked for, so that like machines give like bits.
constexpr int64_t kFastMemoryBytes = (kLanes > 8 ? 512 : 256) << 10;

inline void measure_span(const SpanJob& job, Arena& arena) {
    if (job.tile().kind == TileKind::low) {
        const LowTile tile(job, arena);
    } else {
        const TallTile tile(job, arena);
    }
    const CarefulRows rows(job.op, job.map, arena);
}

inline void run_span(const SpanJob& job, Arena& arena) {
    SpanJob attempt = job;
    for (bool is_done = false; !is_done; attempt.keeps_floats = true) {
        Arena scratch = arena;
        is_done = job.tile().kind == TileKind::low ? LowTile(attempt, scratch).run()
                                                   : TallTile(attempt, scratch).run();
    }
}

consteval KernelSet kernel_set(std::string_view name) {
    return {name,         kLowTileRows, kStripRows,   kFastMemoryBytes, mark_row,
            measure_span, run_span,     merge_states, finish_rows,      {prepare_inputs, multiply}};
}

}  // namespace tilewise::cpu::TILEWISE_ISA
