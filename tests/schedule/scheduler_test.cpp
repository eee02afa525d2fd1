// The rules of placement and replay, with a GPU that only answers questions.
#include "schedule/scheduler.h"

#include <gmock/gmock.h>

#include <fstream>

#include "core/error.h"
#include "measure/break_even.h"
#include "schedule/host_copies.h"
#include "support/problem.h"

namespace tilewise::test {
namespace {

using testing::HasSubstr;

class Picky final : public Backend {
public:
    std::string_view name() const override { return "picky"; }
    DeviceStatus status() const override { return {.description = "model one"}; }
    std::optional<std::string> why_not(OpRef op) override {
        if (as<Attention>(op) != nullptr && as<Attention>(op)->key_size() != 64)
            return "only a head size of 64";
        return std::nullopt;
    }
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& /*op*/, const RunOptions& /*options*/) override {
        return nullptr;
    }
    void compute(const Run& run) override {
        hints.push_back(run.batch_hint);
        if (is_full) throw DeviceOutOfMemory("it is full");
    }

    bool is_full = false;
    std::vector<int64_t> hints;
};

class Placing : public testing::Test {
protected:
    Placing() {
        setenv("XDG_CONFIG_HOME", folder_.c_str(), 1);
        start("cuda,cpu");
    }
    ~Placing() override { std::filesystem::remove_all(folder_); }

    void start(std::string_view devices) {
        std::vector<Placement> backends = available_backends();
        backends.resize(1);
        backends.push_back({Device::cuda, std::unique_ptr<Picky>(gpu_ = new Picky)});
        scheduler_.emplace(Settings(), std::move(backends));
        scheduler_->set(Setting::devices, devices);
    }

    // With experts, each token takes 2.
    bool offloads(int64_t tokens, int64_t hint, int64_t experts = 0) {
        Matmul op{.weights = {.shape = {1, 1, 8, 8}}, .out = {.shape = {1, 1, tokens, 8}}};
        if (experts > 0) op = {{.shape = {1, experts, 8, 8}}, {}, {.shape = {1, tokens, 2, 8}}, Tensor{}};
        scheduler_->set_batch_hint(hint);
        const Decision decision = scheduler_->place(&op);
        reason_ = decision.text();
        return decision.device() == Device::cuda;
    }

    std::filesystem::path folder_ = text(testing::TempDir(), "tilewise-", getpid());
    Picky* gpu_ = nullptr;
    std::optional<Scheduler> scheduler_;
    std::string reason_;
};

TEST_F(Placing, BothTheHintAndTheOpMustReachTheThreshold) {
    EXPECT_TRUE(offloads(32, -1) && offloads(32, 32) && offloads(512, 32));
    EXPECT_EQ(reason_, "on cuda, because the batch reaches 32 tokens");
    EXPECT_FALSE(offloads(512, 0) || offloads(512, 1) || offloads(512, 31));
    EXPECT_EQ(reason_, "on cpu, because the batch hint is under 32");
    EXPECT_FALSE(offloads(31, -1) || offloads(1, 512));
    EXPECT_EQ(reason_, "on cpu, because it has fewer than 32 tokens");
    scheduler_->set(Setting::offload_min_batch, " 8 ");
    EXPECT_TRUE(offloads(8, 8) && !offloads(7, -1));
    for (const char* wrong : {"-1", "8.5", "many", "99999999999"})
        EXPECT_THAT([&] { scheduler_->set(Setting::offload_min_batch, wrong); },
                    testing::ThrowsMessage<InvalidArgument>(HasSubstr("TILEWISE_OFFLOAD_MIN_BATCH")));
    EXPECT_THROW(scheduler_->set_batch_hint(-2), InvalidArgument);
}

TEST_F(Placing, TheThresholdOfExpertsScalesWithTotalOverActive) {
    EXPECT_TRUE(offloads(256, -1, 16) && offloads(256, 256, 16));
    EXPECT_FALSE(offloads(255, -1, 16) || offloads(512, 255, 16));
}

TEST_F(Placing, AGpuMustComeBeforeTheCpuOrHaveWon) {
    for (const char* devices : {"", "cpu", "cpu,cuda"}) {
        start(devices);
        EXPECT_FALSE(offloads(512, 512)) << devices;
    }
    start("cuda");
    EXPECT_TRUE(offloads(1, 1));

    write_tuning({.gpus = {{Device::cuda, "model one", 64}}});
    for (const char* devices : {"", "cuda,cpu"}) {
        start(devices);
        EXPECT_TRUE(offloads(64, -1) && !offloads(63, -1)) << devices;
    }
    scheduler_->set(Setting::offload_min_batch, "4");
    EXPECT_TRUE(offloads(4, -1));
    start("cpu,cuda");
    EXPECT_FALSE(offloads(512, 512));

    write_tuning({.gpus = {{Device::cuda, "model one", std::nullopt}}});
    start("cuda,cpu");
    EXPECT_FALSE(offloads(512, 512));
    write_tuning({.gpus = {{Device::cuda, "another model", 2}}});
    start("");
    EXPECT_FALSE(offloads(512, 512));
}

TEST_F(Placing, TheFirstVersionOfTheTuningFileIsRead) {
    write_tuning({});
    std::ofstream(tuning_path()) << R"({"version": 1, "gpus": [{"device": "cuda", "description": "model one",
                                        "min_batch": 128, "upload_bytes_per_second": 12e9}]})";
    start("");
    EXPECT_TRUE(offloads(128, -1) && !offloads(127, -1));
}

TEST_F(Placing, BatchInvariantAttentionAndAppendsStayWithTheirCache) {
    Problem problem({.queries = 64});
    EXPECT_EQ(scheduler_->place(&problem.op).device(), Device::cuda);
    problem.op.batch_invariant = true;
    EXPECT_EQ(scheduler_->place(&problem.op).device(), Device::cpu);
    const Append append{.k = problem.op.q, .k_cache = problem.op.k};
    EXPECT_EQ(scheduler_->place(&append).device(), Device::cpu);
}

TEST_F(Placing, ABatchInvariantMatmulIsNotOffloaded) {
    Matmul op{.weights = {.shape = {1, 1, 8, 8}}, .out = {.shape = {1, 1, 512, 8}}};
    EXPECT_EQ(scheduler_->place(&op).device(), Device::cuda);
    op.batch_invariant = true;
    EXPECT_EQ(scheduler_->place(&op).device(), Device::cpu);
}

TEST_F(Placing, AGpuThatWasFullIsTriedAgainAfterEverLongerWaits) {
    const Problem problem({.queries = 64});
    const auto tries_in = [&](int calls) {
        gpu_->hints.clear();
        for (int call = 0; call < calls; ++call) scheduler_->run(&problem.op);
        return gpu_->hints.size();
    };
    gpu_->is_full = true;
    EXPECT_EQ(tries_in(200), 3);  // at calls 0, 64 and 192
    EXPECT_TRUE(matches_reference(problem.op));
    gpu_->is_full = false;
    tries_in(256);
    EXPECT_EQ(tries_in(10), 10);
}

TEST_F(Placing, ABatchOfDecodesStaysWithItsCache) {
    Problem problem({.queries = 1});
    problem.op.q.shape[0] = 64;
    EXPECT_EQ(scheduler_->place(&problem.op).text(), "on cpu, because each sequence has under 32 queries");
}

TEST_F(Placing, TheHintReachesTheBackEnd) {
    const Problem problem({.queries = 64});
    scheduler_->run(&problem.op);
    scheduler_->set_batch_hint(70);
    scheduler_->run(&problem.op);
    EXPECT_THAT(gpu_->hints, testing::ElementsAre(-1, 70));
}

TEST_F(Placing, ARefusedOpGoesOnToTheNextBackEndOrGivesEveryReason) {
    const Problem problem({.queries = 64, .keys = 9, .key_size = 80});
    scheduler_->run(&problem.op);
    EXPECT_TRUE(matches_reference(problem.op));
    scheduler_->set(Setting::devices, "cuda");
    EXPECT_THAT([&] { scheduler_->run(&problem.op); },
                testing::ThrowsMessage<Unsupported>(
                    HasSubstr("picky: only a head size of 64; cpu: not allowed by TILEWISE_DEVICES")));
}

TEST(BreakEven, IsWhereTheGpuStartsToWinForGood) {
    const std::vector<measure::Race> races{{1, 1, 0.5}, {2, 2, 3}, {4, 4, 3.9}, {8, 8, 4}, {16, 16, 5}};
    EXPECT_EQ(measure::break_even(races), 8);
    EXPECT_EQ(measure::break_even(std::span(races).first(3)), std::nullopt);
}

TEST(HostCopies, LeaveAloneWhatOthersWroteBetweenAnOutputsValues) {
    for (const Shape& stride : {Shape{0, 0, 16, 4}, Shape{0, 0, 4, 16}}) {
        HostBuffer buffer(32);
        const std::span values(reinterpret_cast<float*>(buffer.data()), 8);
        std::ranges::fill(values, 1);
        const Tensor columns{buffer.data(), Format::f32, 2, {1, 1, 2, 2}, stride, &buffer};
        const RowOp op{RowOp::Kind::add, columns, columns, columns};
        HostCopies copies(&op);
        compute_rows(*as<RowOp>(copies.op()), Threads(1));
        values[2] = 7;
        copies.write_back();
        EXPECT_THAT(std::vector(values.begin(), values.end()), testing::ElementsAre(2, 2, 7, 1, 2, 2, 1, 1));
    }
}

TEST(MemoryLayout, BlocksShareBytesOnlyIfTheirLivesAreApart) {
    std::mt19937 random(1);
    std::vector<Block> blocks(300);
    for (int64_t op = 0; op < std::ssize(blocks); ++op)
        blocks[op] = {int64_t(random() % 1000), op, op + 1 + int64_t(random() % 6)};
    EXPECT_LT(lay_out(blocks), 10'000);
    for (const Block& a : blocks) {
        for (const Block& b : blocks) {
            const bool apart = a.end_op <= b.first_op || b.end_op <= a.first_op ||
                               a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset;
            ASSERT_TRUE(apart || &a == &b);
        }
    }
}

}  // namespace
}  // namespace tilewise::test
