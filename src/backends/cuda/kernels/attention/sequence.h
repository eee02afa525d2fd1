// Reads one sequence's indices. If one is wrong, the sequence gets no tiles, and its outputs become NaN.
#pragma once

#include "backends/cuda/kernels/sequences.h"
#include "backends/cuda/kernels/values.h"

namespace tilewise::cuda {

struct Sequence {
    SequenceLengths lengths;
    int query_row, query_start, key_row, key_start;

    TILEWISE_DEVICE bool is_wrong() const { return lengths.queries < 0; }
};

TILEWISE_DEVICE Sequence read_sequence(const jobs::Attention& job, int batch) {
    const Extent queries = extent_of(job.queries, batch, job.fault);
    const Extent keys = extent_of(job.keys, batch, job.fault);
    const int64_t position = index_or(job.first_positions, 0, batch, keys.length - queries.length);
    if (queries.room < 0 || keys.room < 0) return {{-1}};
    Fault fault = Fault::none;
    if (position < keys.length - kMaxLength || position > kMaxLength - queries.length)
        fault = Fault::first_positions;
    if (queries.length > job.mask_tokens || keys.length > job.mask_keys) fault = Fault::mask;
    if (fault != Fault::none) {
        report(job.fault, fault);
        return {{-1}};
    }
    return {{queries.length, keys.length, static_cast<int>(position)},
            queries.row,
            queries.start,
            keys.row,
            keys.start};
}

// Writes NaN to the slots [first, end) of one row of the outputs. All the grid's warps share the work.
TILEWISE_DEVICE void spoil_outputs(const jobs::Attention& job, int row, int first, int end) {
    TILEWISE_NO_UNROLL
    for (int64_t slot = first + grid_warp_index(); slot < end; slot += grid_warps()) {
        TILEWISE_NO_UNROLL
        for (int head = 0; head < job.heads; ++head) {
            TILEWISE_NO_UNROLL
            for (int column = lane_index(); column < job.out.size; column += kLanes)
                store_value(job.out, job.out.row(row, slot, head), column, NAN);
            if (job.lse.data != nullptr && lane_index() == 0)
                at<float>(job.lse.row(0, row, head) + slot * job.lse.strides[3]) = NAN;
        }
    }
}

// Returns false if the queries' offsets are wrong. Nobody then knows whose a slot is, so all are spoiled.
TILEWISE_DEVICE bool spoil_wrong_sequences(const jobs::Attention& job) {
    const jobs::Sequences& queries = job.queries;
    TILEWISE_NO_UNROLL
    for (int batch = 0; batch < job.batches; ++batch) {
        if (!read_sequence(job, batch).is_wrong()) continue;
        int64_t first = index_or(queries.offsets, 0, batch, 0);
        int64_t end = index_or(queries.offsets, 0, batch + 1, queries.capacity);
        const bool has_slots = are_offsets_right(queries, first, end);
        if (!has_slots) {
            first = 0;
            end = queries.capacity;
        } else if (const int64_t length = index_or(queries.lengths, 0, batch, -1); length >= 0) {
            end = first + lesser(length, end - first);
        }
        spoil_outputs(job, queries.offsets.data != nullptr ? 0 : batch, static_cast<int>(first),
                      static_cast<int>(end));
        if (!has_slots) return false;
    }
    return true;
}

}  // namespace tilewise::cuda
