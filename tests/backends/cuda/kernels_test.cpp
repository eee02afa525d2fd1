// What the conformance suite cannot know: that each kernel ran, and that each barrier matters.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sstream>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/gpu.h"
#include "barrier_count.h"
#include "core/error.h"
#include "cuda_emulator/controls.h"
#include "measure/mirror.h"
#include "support/batch.h"
#include "support/cuda.h"

namespace tilewise::test {
namespace {

using CudaKernels = CudaTest;

// It has empty, full and partial blocks.
Problem masked_problem(const Sizes& sizes) {
    Problem problem(sizes);
    problem.set_mask(
        [&](int64_t token, int64_t key) { return key / 64 != 1 && (key < 192 || (key + token) % 5 != 0); });
    problem.op.rules.causal = true;
    return problem;
}

Report run_with(const Attention& op, cuda::Tuning tuning) {
    cuda::CudaBackend backend(tuning);
    return run_one(backend, &op, {Threads(1), {}});
}

bool has_warpgroups() { return cuda::Gpu::get().capability == 90; }

TEST_P(CudaKernels, EachOneMatchesFloat64) {
    using enum Format;
    struct Formats {
        Format q, cache, half;
    };
    for (const auto& [q, cache, half] : {Formats{f16, f16, f16},
                                         {f32, f8_e4m3, f16},
                                         {bf16, bf16, bf16},
                                         {bf16, q4_0, bf16},
                                         {f16, q8_0, bf16}}) {
        for (const int64_t size : {64, 128, 256}) {
            for (const auto& [queries, warpgroups] :
                 {std::pair{2, false}, {9, false}, {37, false}, {9, true}, {37, true}}) {
                const Problem problem = masked_problem(
                    {.queries = queries, .keys = 333, .heads = 2, .key_size = size, .k = cache, .q = q});
                const char* family = warpgroups && has_warpgroups() && !info(cache).quantized()
                                         ? "warpgroup_tile"
                                         : "warp_tile";
                const std::string kernel =
                    text(queries == 2 ? "decode_tile" : family, "_", info(half).name, "_", size);
                SCOPED_TRACE(text(kernel, " with ", queries, " queries on ", info(cache).name));
                const auto runs = [&] {
                    return is_emulated() ? TILEWISE_FROM_DRIVER(tilewise_emulator_runs)(kernel.c_str()) : 0;
                };
                const int64_t before = runs();
                EXPECT_GT(run_with(problem.op, {warpgroups}).split_tiles, 0);
                EXPECT_TRUE(matches_reference(problem.op));
                EXPECT_TRUE(!is_emulated() || cuda::Gpu::get().shared_bytes < 100 << 10 ||
                            runs() == before + 1);
            }
        }
    }
}

TEST_P(CudaKernels, ALaunchForAWideTableDealsAFreshPlansSplits) {
    for (const int64_t slots : {1000, 131'072}) {
        const Batch batch(noise_sequences({.heads = 8, .kv_heads = 2, .q = Format::f16}, {{1, 1000}}), {},
                          {.packing = Packing::paged, .min_table_slots = slots});
        cuda::CudaBackend backend({.processors = 132, .always_counts = true});
        measure::Mirror mirror(backend);
        Attention op = mirror.of(batch.op);
        for (const Named& index : indices_of(&op))
            const_cast<Tensor&>(*index.tensor) = mirror.copy(*index.tensor, Access::read);
        op.assumed_keys = slots;
        const Report report = backend.plan_ahead(op, {})->run(op, Threads(1), nullptr);
        mirror.fetch();
        EXPECT_TRUE(batch.matches_reference());
        EXPECT_EQ(report.decode_tiles, 2);
        EXPECT_EQ(report.kv_splits, 2 * 31) << "63 steps, two for each KV split";
    }
}

TEST_P(CudaKernels, ManyUnevenSequencesAreEachDealtOnce) {
    std::vector<Lengths> lengths(75);
    for (int64_t index = 0; index < std::ssize(lengths); ++index)
        lengths[index] = {index % 19 == 0 ? 40 : index % 3, index % 32 == 7 ? 3000 : index % 11};
    const Batch batch(noise_sequences({.heads = 2, .key_size = 16, .q = Format::f16}, lengths),
                      {Packing::packed}, {Packing::paged});
    cuda::CudaBackend backend({.processors = 9});
    for (int turn = 0; turn < 2; ++turn) {
        batch.clear_outputs();
        const Report report = run_one(backend, &batch.op);
        EXPECT_TRUE(batch.matches_reference()) << "turn " << turn;
        EXPECT_EQ(report.decode_tiles + report.prefill_tiles,
                  std::ranges::count_if(lengths, [](Lengths each) { return each.queries > 0; }));
        EXPECT_GT(report.split_tiles, 0);
    }
}

// It passes every barrier, in ways that depend on it.
class Workload {
public:
    Workload() {
        using enum Format;
        add({.queries = 2, .keys = 700, .heads = 4, .q = f16}, {false, 2});
        add({.queries = 1, .keys = 500, .heads = 8, .kv_heads = 8, .k = q8_0, .q = bf16}, {false, 1});
        add({.keys = 300, .k = f8_e4m3, .v = f16, .q = f16}, {false, 1});
        add({.queries = 64, .keys = 600, .heads = 2, .q = f16}, {false, 4});
        add({.queries = 30, .keys = 300, .heads = 2, .k = f8_e4m3, .q = f16}, {true, 1});
        add({.queries = 3, .keys = 300, .heads = 5, .key_size = 16, .k = f32}, {false, 1});
        cases_.push_back({Problem({.keys = 64, .heads = 16, .key_size = 16, .k = f32})});
        for (Case& each : cases_) {
            run_with(each.problem.op, each.tuning);
            EXPECT_TRUE(matches_reference(each.problem.op));
            each.bits = each.problem.bits();
        }
        cuda::CudaBackend backend;
        run_one(backend, &norm_, {Threads(1)});
    }

    bool repeats_its_bits() {
        for (const Case& each : cases_) {
            each.problem.clear_outputs();
            run_with(each.problem.op, each.tuning);
            if (each.problem.bits() != each.bits) return false;
        }
        RowOp again = norm_;
        again.out = store_.copy(norm_.out);
        cuda::CudaBackend backend;
        run_one(backend, &again, {Threads(1)});
        return std::equal(again.out.data, again.out.data + spanned_bytes(again.out), norm_.out.data);
    }

private:
    struct Case {
        Problem problem;
        cuda::Tuning tuning;
        std::vector<uint32_t> bits;
    };

    void add(const Sizes& sizes, cuda::Tuning tuning) { cases_.push_back({masked_problem(sizes), tuning}); }

    std::vector<Case> cases_;
    TensorStore store_;
    RowOp norm_{RowOp::Kind::rms_norm, store_.make(Format::f32, {300, 264}, noise(1)), std::nullopt,
                store_.allocate(Format::f32, {300, 264})};
};

// In a child, since a kernel that races may follow any address, or never end.
bool survives_without(const std::string& site, Workload& workload) {
    const pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        alarm(120);
        TILEWISE_FROM_DRIVER(tilewise_emulator_leave_out)(site.c_str());
        try {
            _exit(workload.repeats_its_bits() && workload.repeats_its_bits() ? 0 : 1);
        } catch (const DeviceFailure&) {
            _exit(1);
        }
    }
    int status = 1;
    waitpid(child, &status, 0);
    return status == 0;
}

TEST_P(CudaKernels, LeavingOutAnyBarrierOrWaitIsNoticed) {
    if (!is_emulated() || !has_warpgroups()) GTEST_SKIP() << "only the emulator's H100 can do that";
    Workload workload;
    ASSERT_TRUE(survives_without("", workload));
    std::istringstream sites(TILEWISE_FROM_DRIVER(tilewise_emulator_sites)());
    int count = 0;
    std::vector<std::string> unnoticed;
    for (std::string site; std::getline(sites, site); ++count) {
        if (survives_without(site, workload)) unnoticed.push_back(site);
    }
    // The barrier before a block's arrival guards what other blocks read, and the emulator's never overlap.
    EXPECT_THAT(unnoticed, testing::ElementsAre(testing::MatchesRegex("finish.h:[0-9]+ sync_block")));
    EXPECT_EQ(count, kBarriersInKernels) << "the workload misses one";
}

TILEWISE_TEST_ON_CUDA(CudaKernels);

}  // namespace
}  // namespace tilewise::test
