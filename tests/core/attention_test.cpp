// Every back end is held to exact_row, so this holds exact_row to the header's formulas.
#include <cmath>

#include "core/ops/exact_row.h"
#include "support/problem.h"

namespace tilewise::test {
namespace {

bool rules_allow(const Rules& rules, int64_t position, int64_t key) {
    const auto chunk_of = [&](int64_t at) {
        return std::floor(static_cast<double>(at) / static_cast<double>(rules.chunk));
    };
    return (!rules.causal || key <= position) &&
           (rules.window_left == 0 || position - key < rules.window_left) &&
           (rules.window_right == 0 || key - position < rules.window_right) &&
           (rules.chunk == 0 || chunk_of(key) == chunk_of(position));
}

TEST(Rules, GiveExactlyTheKeysOfTheirDefinition) {
    constexpr std::array<int64_t, 4> kLengths{0, 1, 3, INT64_MAX};
    for (const int64_t queries : {4, 13}) {
        Problem problem({.queries = queries, .keys = 9});
        for (size_t pick = 0; pick < 128; ++pick) {
            const Rules rules{pick >= 64, kLengths[pick % 4], kLengths[pick / 4 % 4],
                              kLengths[pick / 16 % 4]};
            problem.op.rules = rules;
            for (int64_t cell = 0; cell < queries * 9; ++cell) {
                const auto [token, key] = std::pair{cell / 9, cell % 9};
                const KeyRange range = problem.op.keys_allowed_by_rules(0, token);
                ASSERT_EQ(key >= range.first && key < range.end, rules_allow(rules, token + 9 - queries, key))
                    << "rules " << pick << ", token " << token << ", key " << key;
            }
        }
    }
}

TEST(ExactRow, CombinesEveryTerm) {
    Problem problem({.keys = 2, .key_size = 4});
    Attention& op = problem.op;
    fill(op.q, constant(1));
    fill(op.k, by_key([](int64_t key) { return key == 0 ? 1.0F : -2.0F; }));
    fill(op.v, by_key([](int64_t key) { return key == 0 ? 10.0F : 20.0F; }));
    op.softcap = 3;
    op.mask = problem.store.make(Format::f32, {2}, constant(4));
    op.mask_scales = problem.store.make(Format::f32, {1}, constant(0.5F));
    op.alibi_slopes = problem.store.make(Format::f32, {1}, constant(0.25F));
    op.sinks = problem.store.make(Format::f32, {1}, constant(1));

    const double first = std::exp(3 * std::tanh(2.0 / 3) + 2 - 0.25);
    const double second = std::exp(3 * std::tanh(-4.0 / 3) + 2);
    const double total = first + second + std::exp(1.0);
    std::array<double, 4> values{};
    EXPECT_NEAR(exact_row(op, {0, 0, 0}, values.data()), std::log(total), 1e-12);
    EXPECT_NEAR(values[3], (10 * first + 20 * second) / total, 1e-12);
}

}  // namespace
}  // namespace tilewise::test
