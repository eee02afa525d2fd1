// The description of a cache append, and its definition. tilewise.h defines the fields.
#pragma once

#include "core/ops/definition.h"
#include "core/sequences.h"
#include "core/threads.h"

namespace tilewise {

struct Append {
    Tensor k, k_cache;
    std::optional<Tensor> v, v_cache;
    Sequences new_sequences, cache_sequences;
    std::optional<Tensor> slot_mapping, k_descales, v_descales, rotary_cos, rotary_sin, rotary_positions;
    bool rotary_interleaved = false;

    static OpName name() { return {Op::append}; }
    static void visit_tensors(auto& op, auto visit) {
        visit("k", op.k, Access::read);
        visit("v", op.v, Access::read);
        visit("k_descales", op.k_descales, Access::read);
        visit("v_descales", op.v_descales, Access::read);
        visit("rotary_cos", op.rotary_cos, Access::read);
        visit("rotary_sin", op.rotary_sin, Access::read);
        visit("k_cache", op.k_cache, Access::write);
        visit("v_cache", op.v_cache, Access::write);
    }
    void visit_indices(auto visit) const {
        visit("slot_mapping", slot_mapping);
        visit("rotary_positions", rotary_positions);
        new_sequences.visit_indices("new_sequences", visit);
        cache_sequences.visit_indices("cache_sequences", visit);
    }
    int64_t token_count() const { return k.shape[0] * k.shape[1]; }
    const Tensor* anchor() const { return &k_cache; }
    static constexpr Offload kOffload = Offload::never;

    bool has_device_indices() const { return any_index_is_on_device(*this); }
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
void compute_rows(const Append& op, const Threads& threads);

}  // namespace tilewise
