#include <cmath>

#include "support/backends.h"
#include "support/problem.h"

namespace tilewise::test {
namespace {

class Merging : public BackendTest {
protected:
    struct Row {
        float value;
        float lse;
        bool operator==(const Row&) const = default;
    };

    void merge(const Merge& op) {
        check(op);
        run_one(*backend_, &op, {Threads(3)});
    }

    Row merged(const std::vector<Row>& rows) {
        TensorStore store;
        const auto part = [&](Row row) {
            return Merge::Part{store.make(Format::f32, {1, 1, 1, 1}, constant(row.value)),
                               store.make(Format::f32, {1, 1, 1}, constant(row.lse))};
        };
        const Merge::Part result = part({-7, -7});
        Merge op{{}, result.out, result.lse};
        for (const Row row : rows) op.parts.push_back(part(row));
        merge(op);
        return {result.out.value(0, 0, 0, 0), result.lse.value(0, 0, 0, 0)};
    }
};

TEST_P(Merging, ShardsOfTheKeysGiveTheWholeAttention) {
    for (const Format format : {Format::f32, Format::bf16}) {
        Problem whole({.queries = 50,
                       .keys = 90,
                       .heads = 3,
                       .value_size = 40,
                       .batches = 2,
                       .k = Format::f32,
                       .q = format});
        whole.op.rules.causal = true;
        Merge op{{}, whole.op.out, whole.op.lse};
        // One shard is empty, and the last is hidden from the earlier queries.
        for (const KeyRange keys : {KeyRange{0, 33}, {33, 33}, {33, 70}, {70, 90}}) {
            Attention shard = whole.op;
            for (Tensor* cache : {&shard.k, &shard.v}) {
                cache->data = cache->row(0, keys.first, 0);
                cache->shape[1] = keys.size();
            }
            shard.first_positions =
                whole.store.make(Format::i32, {1}, constant(static_cast<float>(90 - 50 - keys.first)));
            shard.out = whole.store.copy(whole.op.out);
            shard.lse = whole.store.copy(*whole.op.lse);
            run(shard);
            op.parts.push_back({shard.out, *shard.lse});
        }
        merge(op);
        EXPECT_TRUE(matches_reference(whole.op));

        fill(op.out, constant(NAN));
        op.lse.reset();
        merge(op);
        EXPECT_TRUE(matches_reference(whole.op));
    }
}

TEST_P(Merging, WeighsByLogSumExpOfAnySize) {
    for (const float base : {0.0F, 200.0F, -200.0F}) {
        const Row row = merged({{1, base}, {5, base + std::log(3.0F)}});
        EXPECT_NEAR(row.value, 4, 1e-4);
        EXPECT_NEAR(row.lse, base + std::log(4.0F), 1e-4);
    }
    EXPECT_EQ(merged({{1, -3e38F}, {5, 3e38F}}), (Row{5, 3e38F}));
}

TEST_P(Merging, EmptyPartsGiveAnEmptyResult) {
    const Row empty{0, -kInfinity};
    EXPECT_EQ(merged({empty, empty}), empty);
    EXPECT_EQ(merged({{NAN, kInfinity}, empty}), empty);
    EXPECT_EQ(merged({}), empty);
}

TEST_P(Merging, AnEmptyPartMayHoldAnything) {
    EXPECT_EQ(merged({{NAN, -kInfinity}, {3, -500}, {NAN, kInfinity}}), (Row{3, -500}));
}

TEST_P(Merging, NeverDropsANan) {
    for (const Row other : {Row{1, 0}, Row{0, -kInfinity}}) {
        for (const Row row : {merged({{2, NAN}, other}), merged({other, {2, NAN}})}) {
            EXPECT_TRUE(std::isnan(row.value) && std::isnan(row.lse));
        }
    }
    EXPECT_TRUE(std::isnan(merged({{1, 0}, {NAN, 0}}).value));
    EXPECT_TRUE(std::isnan(merged({{1, 0}, {NAN, -500}}).value)) << "its weight rounds to zero";
}

TILEWISE_TEST_ON(one_cpu_and_the_gpus(), Merging);

}  // namespace
}  // namespace tilewise::test
