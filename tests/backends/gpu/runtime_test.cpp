// The parts of the GPUs' shared runtime that need no device.
#include <gtest/gtest.h>

#include "backends/gpu/replay_cache.h"
#include "backends/gpu/staging.h"

namespace tilewise::test {
namespace {

enum class Launching { direct, record, replay };

Launching choose(gpu::ReplayCache& cache, int64_t batch, uint64_t graph) {
    Traffic traffic;
    const bool is_recorded =
        cache.choose({graph}, batch, traffic, std::make_unique<gpu::Recording>) != nullptr;
    EXPECT_EQ(traffic.recordings + traffic.replays, is_recorded ? 1 : 0);
    if (!is_recorded) return Launching::direct;
    return traffic.replays > 0 ? Launching::replay : Launching::record;
}

TEST(ReplayCache, RecordsOneTokenAtOnceAFewOnceTheyRepeatAndMoreNever) {
    using enum Launching;
    gpu::ReplayCache cache;
    EXPECT_EQ(choose(cache, 0, 1), record);
    EXPECT_EQ(choose(cache, 1, 1), replay);
    EXPECT_EQ(choose(cache, 8, 2), direct);
    EXPECT_EQ(choose(cache, 8, 2), record);
    for (const uint64_t graph : {3, 3, 2}) EXPECT_EQ(choose(cache, 9, graph), direct);
}

TEST(ReplayCache, LaunchesDirectlyWhileTheGraphKeepsChangingAndThenRecovers) {
    using enum Launching;
    gpu::ReplayCache cache;
    for (uint64_t graph = 1; graph < 20; ++graph)
        EXPECT_EQ(choose(cache, 1, graph), graph <= 4 ? record : direct);
    EXPECT_EQ(choose(cache, 1, 19), record);
    EXPECT_EQ(choose(cache, 1, 19), replay);
    EXPECT_EQ(choose(cache, 1, 20), record);
}

std::unique_ptr<gpu::Chunk> chunk_on_host(int64_t bytes) {
    auto chunk = std::make_unique<gpu::Chunk>();
    chunk->twin = std::make_unique<HostBuffer>(bytes);
    chunk->host = chunk->twin->data();
    return chunk;
}

TEST(Staging, OfOneLargeCallIsNotKeptForEver) {
    gpu::Staging staging(chunk_on_host);
    staging.take(300'000'000);
    const auto held_after_small_calls = [&](int calls) {
        for (; calls > 0; --calls) {
            staging.clear();
            staging.trim();
            staging.take(1000);
        }
        return staging.held();
    };
    EXPECT_GE(held_after_small_calls(10), 300'000'000);
    EXPECT_LT(held_after_small_calls(100), 10'000'000);
}

TEST(Staging, CopiesJoinOnlyOverBytesThatNobodyOwns) {
    gpu::Staging staging(chunk_on_host);
    const std::array places{staging.take(10), staging.take(10), staging.take(10), staging.take(10)};
    gpu::Copies copies;
    for (const int index : {0, 1, 3}) copies.add(places[index], 10);
    EXPECT_EQ(copies.due().size(), 2U);
    EXPECT_EQ(copies.clear(), 30);

    const HostBuffer callers(100);
    for (const int index : {0, 1})
        copies.add({&callers, callers.data() + int64_t{64} * index, places[index].chunk, places[index].host},
                   10);
    EXPECT_EQ(copies.due().size(), 2U);
}

}  // namespace
}  // namespace tilewise::test
