#include "core/error.h"
#include "core/ops/append.h"

namespace tilewise {
namespace {

void check_operands(const Append& op) {
    require_tokens("k", op.k);
    require_cache("k_cache", op.k_cache);
    const auto [rows, tokens, heads, size] = op.k.shape;
    require_shape("k", op.k,
                  {"(batch, tokens, k_cache's heads, k_cache's head size)",
                   4,
                   {rows, tokens, op.k_cache.shape[2], op.k_cache.shape[3]}});
    if (op.v.has_value() != op.v_cache.has_value()) reject("v: it and v_cache go together");
    if (op.v_descales && !op.v) reject("v_descales: there is no v");
    if (!op.v) return;
    require_tokens("v", *op.v);
    require_cache("v_cache", *op.v_cache);
    const int64_t value_size = op.v_cache->shape[3];
    require_shape("v_cache", *op.v_cache,
                  {"(k_cache's first three axes, value size)",
                   4,
                   {op.k_cache.shape[0], op.k_cache.shape[1], heads, value_size}});
    require_shape("v", *op.v,
                  {"(k's first three axes, v_cache's head size)", 4, {rows, tokens, heads, value_size}});
}

// Indices on a device are checked there.
int64_t readable_batches(const Append& op) { return op.has_device_indices() ? 0 : op.batches(); }

template <class Visit>
void for_each_token(const Append& op, Visit visit) {
    for (int64_t batch = 0; batch < readable_batches(op); ++batch) {
        for (int64_t token = 0; token < op.tokens(batch); ++token) visit(batch, token);
    }
}

Expected one_for_each_token(const Append& op) {
    return {"(batch, tokens)", 2, {1, 1, op.k.shape[0], op.k.shape[1]}};
}

void check_slot_mapping(const Append& op) {
    if (op.cache_sequences.vary() || op.cache_sequences.rows)
        reject("slot_mapping: it cannot go with cache_sequences");
    require_indices("slot_mapping", *op.slot_mapping);
    Expected expected = one_for_each_token(op);
    if (op.slot_mapping->rank == 1 && op.k.shape[0] == 1) expected.rank = 1;
    require_shape("slot_mapping", *op.slot_mapping, expected);
    const int64_t slots = op.k_cache.shape[0] * op.k_cache.shape[1];
    for_each_token(op, [&](int64_t batch, int64_t token) {
        const Slot slot = op.new_sequences.locate(op.k, batch, token);
        const int64_t flat = op.slot_mapping->index(slot.row, slot.column);
        if (flat < -1 || flat >= slots)
            reject("slot_mapping: ", flat, " is neither -1 nor one of the ", slots, " slots");
    });
}

void check_room(const Append& op) {
    const Sequences& sequences = op.cache_sequences;
    check_cache_sequences("cache_sequences", sequences, "k_cache", op.k_cache, op.batches());
    for (int64_t batch = 0; batch < readable_batches(op); ++batch) {
        const int64_t end = op.cached(batch) + op.tokens(batch);
        const int64_t capacity = sequences.capacity(op.k_cache, batch);
        if (sequences.padding(batch) + end > capacity) {
            reject(sequences.lengths ? "cache_sequences.lengths" : "k_cache", ": sequence ", batch,
                   " would need ", sequences.padding(batch) + end, " slots, but has ", capacity);
        }
        check_pages("cache_sequences", sequences, op.k_cache, batch, op.cached(batch), end);
    }
}

void check_rotary(const Append& op) {
    if (op.rotary_cos.has_value() != op.rotary_sin.has_value())
        reject("rotary_cos: it and rotary_sin go together");
    if (!op.rotary_cos) {
        if (op.rotary_positions) reject("rotary_positions: there is no rotary_cos");
        return;
    }
    const Tensor& cos = *op.rotary_cos;
    require_float("rotary_cos", cos);
    require_float("rotary_sin", *op.rotary_sin);
    if (cos.rank != 2 || 2 * cos.shape[3] > op.k.shape[3]) {
        reject("rotary_cos: its shape is ", shape_text(cos), " but must be (positions, at most ",
               op.k.shape[3] / 2, " pairs)");
    }
    require_shape("rotary_sin", *op.rotary_sin, {"rotary_cos's", 2, cos.shape});
    if (op.rotary_positions) {
        require_indices("rotary_positions", *op.rotary_positions);
        require_broadcast("rotary_positions", *op.rotary_positions, one_for_each_token(op));
    } else if (op.slot_mapping) {
        reject("rotary_positions: a slot mapping does not tell positions, so they must be given");
    }
    for_each_token(op, [&](int64_t batch, int64_t token) {
        const int64_t position = op.rotary_position(batch, token);
        if (op.target(batch, token) && (position < 0 || position >= cos.shape[2])) {
            reject(op.rotary_positions ? "rotary_positions" : "rotary_cos", ": a token stands at ", position,
                   ", but the rotary tables have ", cos.shape[2], " positions");
        }
    });
}

}  // namespace

void check(const Append& op) {
    check_operands(op);
    require_together({{"new_sequences", &op.new_sequences}, {"cache_sequences", &op.cache_sequences}},
                     {{"slot_mapping", op.slot_mapping}, {"rotary_positions", op.rotary_positions}});
    check_token_sequences("new_sequences", op.new_sequences, "k", op.k);
    (op.slot_mapping ? check_slot_mapping : check_room)(op);
    check_rotary(op);
    require_per_head("k_descales", op.k_descales, op.batches(), op.k.shape[2]);
    require_per_head("v_descales", op.v_descales, op.batches(), op.k.shape[2]);

    const std::initializer_list<Named> outputs{{"k_cache", op.k_cache}, {"v_cache", op.v_cache}};
    require_memory(outputs, {{"k", op.k},
                             {"v", op.v},
                             {"slot_mapping", op.slot_mapping},
                             {"k_descales", op.k_descales},
                             {"v_descales", op.v_descales},
                             {"rotary_cos", op.rotary_cos},
                             {"rotary_sin", op.rotary_sin},
                             {"rotary_positions", op.rotary_positions}});
    require_apart(outputs, op.new_sequences);
    require_apart(outputs, op.cache_sequences);
}

}  // namespace tilewise
