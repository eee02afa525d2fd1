#include <utility>

#include "backends/gpu/ops/ops.h"

namespace tilewise::gpu {
namespace {

// Calls visit(batch, token, its slot in the cache) for the tokens that are not skipped, in order.
template <class Visit>
void for_each_stored(const Append& op, Visit visit) {
    for (int64_t batch = 0; batch < op.batches(); ++batch) {
        for (int64_t token = 0; token < op.tokens(batch); ++token) {
            if (const std::optional<Slot> target = op.target(batch, token)) visit(batch, token, *target);
        }
    }
}

// Of rotary tables in host memory, only the rows in use are copied. Returns the first of those.
int64_t upload_rotary_rows(Append& op, Encoder& encoder) {
    if (!op.rotary_cos || op.has_device_indices() ||
        (is_on_device(op.rotary_cos) && is_on_device(op.k_cache)))
        return 0;
    KeyRange rows;
    for_each_stored(op, [&](int64_t batch, int64_t token, Slot) {
        const int64_t position = op.rotary_position(batch, token);
        rows = rows.hull({position, position + 1});
    });
    if (rows.empty()) {
        op.rotary_cos = op.rotary_sin = std::nullopt;
        return 0;
    }
    for (Tensor* table : {&*op.rotary_cos, &*op.rotary_sin}) {
        *table = on_device(encoder, slice(*table, 2, rows.first, rows.size()));
        table->data -= rows.first * table->stride[2];
        table->shape[2] = rows.end;
    }
    return rows.first;
}

// For a cache in host memory. Each token is converted into a place of its own, in a cache shaped like the
// source, and is delivered from there, in order.
void append_through_staging(const Append& op, int64_t any_position, Encoder& encoder) {
    Append staged = op;
    staged.cache_sequences = {.offsets = op.new_sequences.offsets};
    staged.slot_mapping = staged.rotary_positions = std::nullopt;
    if (op.rotary_cos) {
        const HostIndices positions(encoder, op.k.shape[0], op.k.shape[1]);
        std::fill_n(&positions.at(0, 0), op.k.shape[0] * op.k.shape[1], any_position);
        for_each_stored(op, [&](int64_t batch, int64_t token, Slot) {
            const Slot source = op.new_sequences.locate(op.k, batch, token);
            positions.at(source.row, source.column) = static_cast<int32_t>(op.rotary_position(batch, token));
        });
        staged.rotary_positions = positions.tensor;
    }
    for_each_tensor(staged, [&](std::string_view, Tensor& cache, Access access) {
        if (access == Access::read) return;
        cache.shape = {op.k.shape[0], op.k.shape[1], cache.shape[2], cache.shape[3]};
        cache.stride = {1, 1, 1, 1};
    });
    DeviceTensors tensors(encoder, staged);
    encoder.launch(&staged);
    tensors.download([&, is_k = true](const Tensor& from, const Tensor&) mutable {
        const Tensor& cache = std::exchange(is_k, false) ? op.k_cache : *op.v_cache;
        for_each_stored(op, [&](int64_t batch, int64_t token, Slot target) {
            encoder.deliver(slots_from(from, *staged.target(batch, token)), slots_from(cache, target));
        });
    });
}

}  // namespace

void encode(const Append& op, Encoder& encoder) {
    if (op.k.empty() || op.batches() <= 0) return;
    Append staged = op;
    if (op.v && is_on_device(op.k_cache) != is_on_device(op.v_cache)) {
        // V goes alone, as keys that are not rotated.
        staged.v = staged.v_cache = staged.v_descales = std::nullopt;
        encode(std::as_const(staged), encoder);
        staged.k = *op.v;
        staged.k_cache = *op.v_cache;
        staged.k_descales = op.v_descales;
        staged.rotary_cos = staged.rotary_sin = staged.rotary_positions = std::nullopt;
        return encode(std::as_const(staged), encoder);
    }
    const int64_t first_position = upload_rotary_rows(staged, encoder);
    if (!is_on_device(op.k_cache)) return append_through_staging(staged, first_position, encoder);
    const DeviceTensors tensors(encoder, staged);
    encoder.launch(&staged);
}

}  // namespace tilewise::gpu
