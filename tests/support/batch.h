// Dense problems of one sequence each, copied into one ragged or paged op.
#pragma once

#include "support/layout.h"
#include "support/problem.h"

namespace tilewise::test {

// Unused slots of the inputs and the mask hold NaN.
class Batch {
public:
    // The sequences must differ only in their lengths and their tensors' values.
    Batch(std::vector<Problem> dense, const Layout& query_layout, const Layout& key_layout);

    void clear_outputs() const;

    // Holds each sequence to its own dense reference, and the unused output slots to what they were.
    testing::AssertionResult matches_reference() const;

    // The dense problem, with the batch's results for it copied into its outputs.
    const Problem& result(int64_t sequence) const;
    std::vector<uint32_t> bits() const;

    std::vector<Problem> sequences;
    TensorStore store;
    Attention op;

private:
    bool unused_slots_are_untouched() const;

    Places queries_;
};

struct Lengths {
    int64_t queries;
    int64_t keys;
};

// A problem for each of the lengths, and otherwise of these sizes.
std::vector<Problem> noise_sequences(Sizes sizes, const std::vector<Lengths>& lengths, uint32_t seed = 1);

}  // namespace tilewise::test
