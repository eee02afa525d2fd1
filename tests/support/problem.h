// An attention op that owns its tensors.
#pragma once

#include <gtest/gtest.h>

#include "core/ops/attention.h"
#include "samples/owned_tensor.h"

namespace tilewise::test {

struct Sizes {
    int64_t queries = 1;
    int64_t keys = 1;
    int64_t heads = 1;
    int64_t kv_heads = 1;
    int64_t key_size = 64;
    int64_t value_size = key_size;
    int64_t batches = 1;
    Format k = Format::f16;
    Format v = k;
    Format q = Format::f32;
};

inline Filler constant(float value) {
    return [=](auto...) { return value; };
}

// For a cache: every value of key j is value(j).
inline Filler by_key(const std::function<float(int64_t)>& value) {
    return [=](int64_t, int64_t key, int64_t, int64_t) { return value(key); };
}

// Starts with noise in Q, K and V, and NaN in the outputs.
struct Problem {
    explicit Problem(const Sizes& sizes, uint32_t seed = 1);

    // Q = 0 and V[j] = j, so that a row gives the mean of the keys that it sees.
    static Problem ramp(const Sizes& sizes);

    // An f16 mask for all heads.
    void set_mask(const std::function<bool(int64_t token, int64_t key)>& sees);
    void clear_outputs() const;

    float out(int64_t token, int64_t head = 0, int64_t index = 0) const {
        return op.out.value(0, token, head, index);
    }
    float lse(int64_t token, int64_t head = 0) const { return op.lse->value(0, 0, head, token); }

    // The bits of a token's output and log-sum-exp, or of all tokens'.
    std::vector<uint32_t> bits(std::optional<int64_t> only_token = std::nullopt) const;

    TensorStore store;
    Attention op;
};

// Holds the outputs to float64, within the promised tolerance, and the log-sum-exp to 1e-5.
testing::AssertionResult matches_reference(const Attention& op);

}  // namespace tilewise::test
