#include "support/batch.h"

#include <cmath>
#include <set>

namespace tilewise::test {
namespace {

// Not NaN, which a kernel could write after reading an unused slot.
constexpr float kUnwritten = -7;

using Optional = std::optional<Tensor> Attention::*;

std::vector<int64_t> lengths_of(const std::vector<Problem>& sequences, Tensor Attention::*tensor) {
    std::vector<int64_t> lengths(sequences.size());
    for (size_t i = 0; i < sequences.size(); ++i) lengths[i] = (sequences[i].op.*tensor).shape[1];
    return lengths;
}

// `of` gives a sequence's dense tensor from its op.
template <class Of>
Tensor place(const std::vector<Problem>& sequences, const Places& places, TensorStore& store, Of of) {
    const Tensor& first = std::invoke(of, sequences[0].op);
    const Tensor placed = store.make(
        first.format, {places.rows, places.columns, first.shape[2], first.shape[3]}, constant(NAN));
    for (size_t batch = 0; batch < sequences.size(); ++batch) {
        const Tensor& dense = std::invoke(of, sequences[batch].op);
        for (int64_t token = 0; const Slot slot : places.slots[batch]) {
            std::copy_n(dense.row(0, token++, 0), dense.shape[2] * dense.row_bytes(),
                        placed.row(slot.row, slot.column, 0));
        }
    }
    return placed;
}

Tensor stack_per_head(const std::vector<Problem>& sequences, TensorStore& store, Optional field) {
    const Tensor& first = *(sequences[0].op.*field);
    return store.make(first.format, {std::ssize(sequences), first.shape[3]},
                      [&](int64_t, int64_t, int64_t batch, int64_t head) {
                          return (sequences[batch].op.*field)->value(0, 0, 0, head);
                      });
}

Tensor stack_masks(const std::vector<Problem>& sequences, TensorStore& store) {
    const Tensor& first = *sequences[0].op.mask;
    const int64_t queries = std::ranges::max(lengths_of(sequences, &Attention::q));
    const int64_t keys = std::ranges::max(lengths_of(sequences, &Attention::k));
    return store.make(first.format, {std::ssize(sequences), first.shape[1], queries + 1, keys + 2},
                      [&](int64_t batch, int64_t head, int64_t token, int64_t key) {
                          const Attention& dense = sequences[batch].op;
                          const bool used = token < dense.q.shape[1] && key < dense.k.shape[1];
                          return used ? dense.mask->value(0, head, token, key) : NAN;
                      });
}

}  // namespace

Batch::Batch(std::vector<Problem> dense, const Layout& query_layout, const Layout& key_layout)
    : sequences(std::move(dense)),
      op(sequences[0].op),
      queries_(lengths_of(sequences, &Attention::q), query_layout, store) {
    const Places keys(lengths_of(sequences, &Attention::k), key_layout, store);
    op.query_sequences = queries_.sequences;
    op.key_sequences = keys.sequences;
    op.q = place(sequences, queries_, store, &Attention::q);
    op.k = place(sequences, keys, store, &Attention::k);
    op.v = place(sequences, keys, store, &Attention::v);
    op.out = place(sequences, queries_, store, &Attention::out);
    op.lse = store.make(Format::f32, {queries_.rows, op.heads(), queries_.columns}, constant(NAN));
    clear_outputs();

    if (op.qv) op.qv = place(sequences, queries_, store, [](const Attention& one) { return *one.qv; });
    if (op.mask) op.mask = stack_masks(sequences, store);
    for (const Optional field : {&Attention::mask_scales, &Attention::alibi_slopes, &Attention::sinks,
                                 &Attention::q_descales, &Attention::k_descales, &Attention::v_descales}) {
        if (op.*field) op.*field = stack_per_head(sequences, store, field);
    }
    if (op.first_positions) {
        std::vector<int64_t> firsts;
        firsts.reserve(sequences.size());
        for (const Problem& sequence : sequences) firsts.push_back(sequence.op.first_positions->index(0, 0));
        op.first_positions = make_indices(store, firsts, query_layout.indices);
    }
}

void Batch::clear_outputs() const {
    fill(op.out, constant(kUnwritten));
    fill(*op.lse, constant(kUnwritten));
}

const Problem& Batch::result(int64_t sequence) const {
    const std::vector<Slot>& slots = queries_.slots[sequence];
    const Problem& problem = sequences[sequence];
    fill(problem.op.out, [&](int64_t, int64_t token, int64_t head, int64_t i) {
        return op.out.value(slots[token].row, slots[token].column, head, i);
    });
    fill(*problem.op.lse, [&](int64_t, int64_t, int64_t head, int64_t token) {
        return op.lse->value(0, slots[token].row, head, slots[token].column);
    });
    return problem;
}

std::vector<uint32_t> Batch::bits() const {
    std::vector<uint32_t> all;
    for (int64_t sequence = 0; sequence < std::ssize(sequences); ++sequence) {
        std::ranges::copy(result(sequence).bits(), std::back_inserter(all));
    }
    return all;
}

bool Batch::unused_slots_are_untouched() const {
    std::set<int64_t> used;
    for (const std::vector<Slot>& sequence : queries_.slots) {
        for (const Slot slot : sequence) used.insert(slot.row * queries_.columns + slot.column);
    }
    for (int64_t flat = 0; flat < queries_.rows * queries_.columns; ++flat) {
        const Slot slot{flat / queries_.columns, flat % queries_.columns};
        for (int64_t head = 0; head < op.heads() && !used.contains(flat); ++head) {
            if (op.lse->value(0, slot.row, head, slot.column) != kUnwritten) return false;
            for (int64_t i = 0; i < op.value_size(); ++i) {
                if (op.out.value(slot.row, slot.column, head, i) != kUnwritten) return false;
            }
        }
    }
    return true;
}

testing::AssertionResult Batch::matches_reference() const {
    for (int64_t sequence = 0; sequence < std::ssize(sequences); ++sequence) {
        testing::AssertionResult matches = test::matches_reference(result(sequence).op);
        if (!matches) return matches << " in sequence " << sequence;
    }
    if (!unused_slots_are_untouched()) return testing::AssertionFailure() << "an unused slot was written";
    return testing::AssertionSuccess();
}

std::vector<Problem> noise_sequences(Sizes sizes, const std::vector<Lengths>& lengths, uint32_t seed) {
    std::vector<Problem> sequences;
    for (const Lengths& length : lengths) {
        sizes.queries = length.queries;
        sizes.keys = length.keys;
        sequences.emplace_back(sizes, seed + 3 * sequences.size());
    }
    return sequences;
}

}  // namespace tilewise::test
