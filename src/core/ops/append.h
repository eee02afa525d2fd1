// The description of a cache append, and its definition. tilewise.h defines the fields.
#pragma once

#include "core/sequences.h"
#include "core/threads.h"

namespace tilewise {

struct Append {
    Tensor k, k_cache;
    std::optional<Tensor> v, v_cache;
    Sequences new_sequences, cache_sequences;
    std::optional<Tensor> slot_mapping, k_descales, v_descales, rotary_cos, rotary_sin, rotary_positions;
    bool rotary_interleaved = false;

    bool has_device_indices() const {
        return new_sequences.are_on_device() || cache_sequences.are_on_device() ||
               is_on_device(slot_mapping) || is_on_device(rotary_positions);
    }

    int64_t batches() const { return new_sequences.count(k); }
    int64_t tokens(int64_t batch) const { return new_sequences.length(k, batch); }
    int64_t cached(int64_t batch) const {
        return cache_sequences.lengths ? cache_sequences.length(k_cache, batch) : 0;
    }

    // Where a token goes, unless it is skipped.
    std::optional<Slot> target(int64_t batch, int64_t token) const;
    int64_t rotary_position(int64_t batch, int64_t token) const;
};

// Throws InvalidArgument.
void check(const Append& op);

// In host memory.
void append_rows(const Append& op, const Threads& threads);

}  // namespace tilewise
