// In batch-invariant mode, a sequence has the bits that it has alone, dense and on one thread.
#include <rapidcheck.h>

#include "support/backends.h"
#include "support/random_batch.h"

namespace tilewise::test {
namespace {

class BatchInvariance : public BackendTest {
protected:
    std::vector<uint32_t> bits_alone(std::vector<Problem>& sequences, bool invariant = true) {
        std::vector<uint32_t> all;
        for (Problem& sequence : sequences) {
            sequence.op.batch_invariant = invariant;
            run(sequence.op, 1);
            std::ranges::copy(sequence.bits(), std::back_inserter(all));
        }
        return all;
    }
};

TEST_P(BatchInvariance, HoldsForAnyBatchLayoutAndThreads) {
    EXPECT_TRUE(rc::check([&] {
        std::vector<Problem> sequences = random_sequences();
        const std::vector<uint32_t> alone = bits_alone(sequences);
        const Batch batch = random_batch(std::move(sequences));
        RC_LOG() << describe(batch.op) << '\n';
        run(batch.op, pick_threads());
        RC_ASSERT((batch.bits() == alone));
    }));
}

TEST_P(BatchInvariance, HoldsInABatchOfEightWhateverTheTablesWidth) {
    for (const int64_t table_slots : {256, 131'072}) {
        std::vector<Problem> sequences =
            noise_sequences({.heads = 8, .kv_heads = 2},
                            {{1, 17}, {1, 253}, {253, 253}, {0, 9}, {40, 200}, {1, 0}, {3, 129}, {1, 64}});
        for (Problem& sequence : sequences) sequence.op.rules.causal = true;
        const std::vector<uint32_t> alone = bits_alone(sequences);
        const Batch batch(std::move(sequences), {Packing::packed},
                          {.packing = Packing::paged, .min_table_slots = table_slots});
        for (const int threads : {1, 3, 64}) {
            run(batch.op, threads);
            EXPECT_TRUE(batch.bits() == alone) << threads << " threads, table of " << table_slots;
        }
    }
}

TEST_P(BatchInvariance, HoldsForLongSequencesOnlyIfAskedFor) {
    for (const bool invariant : {true, false}) {
        std::vector<Problem> sequences =
            noise_sequences({.heads = 2, .key_size = 16}, {{1, 70'000}, {40, 9000}, {2, 3000}});
        const std::vector<uint32_t> alone = bits_alone(sequences, invariant);
        const Batch batch(std::move(sequences), {Packing::packed}, {Packing::paged});
        for (const int threads : {2, 7, 64}) {
            EXPECT_GT(run(batch.op, threads).split_tiles, 0);
            EXPECT_EQ(batch.bits() == alone, invariant) << threads << " threads";
        }
    }
}

TILEWISE_TEST_ON(fast_backends(), BatchInvariance);

}  // namespace
}  // namespace tilewise::test
