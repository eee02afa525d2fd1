#include "support/problem.h"

#include <cmath>

#include "core/ops/exact_row.h"
#include "measure/accuracy.h"

namespace tilewise::test {

Problem::Problem(const Sizes& sizes, uint32_t seed) {
    const auto& [queries, keys, heads, kv_heads, key_size, value_size, batches, k, v, q] = sizes;
    op.q = store.make(q, {batches, queries, heads, key_size}, noise(seed));
    op.k = store.make(k, {batches, keys, kv_heads, key_size}, noise(seed + 1));
    op.v = store.make(v, {batches, keys, kv_heads, value_size}, noise(seed + 2));
    op.out = store.make(q, {batches, queries, heads, value_size}, constant(NAN));
    op.lse = store.make(Format::f32, {batches, heads, queries}, constant(NAN));
}

Problem Problem::ramp(const Sizes& sizes) {
    Problem problem(sizes);
    fill(problem.op.q, constant(0));
    fill(problem.op.v, by_key([](int64_t key) { return static_cast<float>(key); }));
    return problem;
}

void Problem::set_mask(const std::function<bool(int64_t, int64_t)>& sees) {
    op.mask = store.make(
        Format::f16, {op.max_queries(), op.max_keys()},
        [&](int64_t, int64_t, int64_t token, int64_t key) { return sees(token, key) ? 0.0F : -kInfinity; });
}

void Problem::clear_outputs() const {
    fill(op.out, constant(NAN));
    if (op.lse) fill(*op.lse, constant(NAN));
}

std::vector<uint32_t> Problem::bits(std::optional<int64_t> only_token) const {
    std::vector<uint32_t> found;
    for (const auto [batch, token, head] : op.all_rows()) {
        if (only_token && token != *only_token) continue;
        if (op.lse) found.push_back(std::bit_cast<uint32_t>(op.lse->value(0, batch, head, token)));
        for (int64_t i = 0; i < op.value_size(); ++i) {
            found.push_back(std::bit_cast<uint32_t>(op.out.value(batch, token, head, i)));
        }
    }
    return found;
}

testing::AssertionResult matches_reference(const Attention& op) {
    const measure::Accuracy accuracy = measure::measure_accuracy(op, kMaxLength);
    if (!accuracy.within(measure::tolerance(op))) {
        return testing::AssertionFailure()
               << "error " << accuracy.overall << ", worst row " << accuracy.worst_row;
    }
    std::vector<double> values(op.value_size());
    for (const RowIndex index : op.lse ? op.all_rows() : std::vector<RowIndex>()) {
        const double expected = exact_row(op, index, values.data());
        const double found = read_unaligned<float>(op.lse_value(index));
        const bool close =
            std::isfinite(expected) && std::abs(found - expected) <= 1e-5 * (1 + std::abs(expected));
        if (found != expected && !close) {
            return testing::AssertionFailure() << "token " << index.token << ", head " << index.head
                                               << " has lse " << found << ", not " << expected;
        }
    }
    return testing::AssertionSuccess();
}

}  // namespace tilewise::test
