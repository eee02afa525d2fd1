#include "support/random_batch.h"

#include <cmath>

namespace tilewise::test {
namespace {

Sizes pick_model() {
    Sizes sizes;
    pick_formats(sizes, 4);
    sizes.key_size = round_up(one_in(2) ? pick(4, 70) : 32, info(sizes.k).block_values);
    sizes.value_size = round_up(one_in(2) ? pick(16, 70) : 32, info(sizes.v).block_values);
    sizes.kv_heads = pick(1, 2);
    sizes.heads = sizes.kv_heads * pick(1, 5);
    return sizes;
}

Lengths pick_lengths(const Sizes& model) {
    const int64_t queries = one_in(3) ? pick(5, 70) : pick_from<int64_t>({1, 1, 1, 2, 3, 0});
    if (one_in(8)) return {queries, 0};
    // Bounded, so that the reference stays quick.
    const int64_t per_key = (queries * model.heads + 2) * (model.key_size + model.value_size);
    return {queries, pick(1, std::max<int64_t>(500'000 / per_key, 70))};
}

// Gives each sequence a tensor of its own in this field.
template <class Make>
void give_each(std::vector<Problem>& sequences, std::optional<Tensor> Attention::*field, Make make) {
    for (Problem& sequence : sequences) sequence.op.*field = make(sequence.store, sequence.op);
}

void add_per_head(std::vector<Problem>& sequences, std::optional<Tensor> Attention::*field, int64_t heads,
                  float minimum, float maximum) {
    const Format format = pick_float();
    give_each(sequences, field, [&](TensorStore& store, const Attention&) {
        const Filler spread = noise(pick(1, 1000), (maximum - minimum) / std::sqrt(12.0F));
        return store.make(format, {heads},
                          [&](auto... at) { return (minimum + maximum) / 2 + spread(at...); });
    });
}

void add_masks(std::vector<Problem>& sequences, int64_t heads) {
    const Format format = one_in(4) ? Format::boolean : pick_float();
    const int64_t masks = one_in(5) ? heads : 1;
    give_each(sequences, &Attention::mask, [&](TensorStore& store, const Attention& op) {
        const int64_t queries = op.queries(0);
        return store.make(format, {masks, queries, op.keys(0)}, pick_pattern(queries, op.keys(0)));
    });
    if (is_float(format) && one_in(4)) add_per_head(sequences, &Attention::mask_scales, heads, -1, 1);
}

void add_terms(std::vector<Problem>& sequences, const Sizes& model) {
    if (one_in(4)) add_per_head(sequences, &Attention::sinks, model.heads, -3, 3);
    if (one_in(5)) add_per_head(sequences, &Attention::alibi_slopes, model.heads, 0, 0.01F);
    for (const auto field : {&Attention::q_descales, &Attention::k_descales, &Attention::v_descales}) {
        if (one_in(3)) add_per_head(sequences, field, model.kv_heads, 0.5F, 1.5F);
    }
    if (one_in(3)) {
        const Format format = pick_float();
        give_each(sequences, &Attention::qv, [&](TensorStore& store, const Attention& op) {
            return store.make(format, {1, op.queries(0), op.heads(), op.value_size()}, noise(pick(1, 1000)));
        });
    }
    if (one_in(4)) {
        give_each(sequences, &Attention::first_positions, [](TensorStore& store, const Attention& op) {
            return make_indices(store, {pick(-20, op.keys(0) + 20)});
        });
    }
    if (one_in(8)) {
        for (Problem& sequence : sequences) {
            const Shape& shape = sequence.op.q.shape;
            sequence.op.q = sequence.store.make(Format::f8_e4m3, {shape.begin(), shape.end()}, noise(7));
        }
    }
}

Layout pick_layout(std::initializer_list<Packing> packings) {
    return {.packing = pick_from(packings), .indices = pick_from({Format::i32, Format::i64})};
}

}  // namespace

std::vector<Problem> random_sequences(bool may_mask) {
    const Sizes model = pick_model();
    std::vector<Lengths> lengths(pick(1, 4));
    for (Lengths& length : lengths) length = pick_lengths(model);
    std::vector<Problem> sequences = noise_sequences(model, lengths, pick(1, 1000));
    const Attention& first = sequences[0].op;
    pick_scale_and_rules(sequences[0].op);
    for (Problem& sequence : sequences) {
        sequence.op.scale = first.scale;
        sequence.op.softcap = first.softcap;
        sequence.op.rules = first.rules;
    }
    if (may_mask && one_in(3)) add_masks(sequences, model.heads);
    add_terms(sequences, model);
    return sequences;
}

Batch random_batch(std::vector<Problem> sequences) {
    using enum Packing;
    const Layout queries = pick_layout({padded, packed, packed_with_gaps});
    Layout keys = pick_layout({padded, packed, packed_with_gaps, paged, paged, paged});
    keys.page_size = one_in(2) ? pick(1, 100) : pick_from<int64_t>({1, 16, 64});
    keys.left_padding = one_in(3);
    keys.shuffled_rows = one_in(3);
    return {std::move(sequences), queries, keys};
}

}  // namespace tilewise::test
