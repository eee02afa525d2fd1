#include "schedule/scheduler.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "support/problem.h"

namespace tilewise::test {
namespace {

class Picky final : public Backend {
public:
    std::string_view name() const override { return "picky"; }
    std::optional<std::string> why_not(OpRef op) override {
        return std::get<const Attention*>(op)->key_size() == 64
                   ? std::nullopt
                   : std::optional<std::string>("only a head size of 64");
    }
    Report run(const Attention& /*op*/, const RunOptions& /*options*/) override { return {}; }
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& /*op*/, const RunOptions& /*options*/) override {
        return nullptr;
    }
    void multiply(const Matmul& /*op*/, const Threads& /*threads*/) override {}
};

Scheduler picky_then_cpu() {
    std::vector<Placement> backends = available_backends();
    backends.insert(backends.begin(), Placement{Device::cuda, std::make_unique<Picky>()});
    return Scheduler({}, std::move(backends));
}

TEST(Scheduler, GoesOnToTheNextBackEnd) {
    Scheduler scheduler = picky_then_cpu();
    const Problem usual({});
    EXPECT_EQ(scheduler.place(&usual.op).placement->backend->name(), "picky");
    const Problem problem({.keys = 9, .key_size = 80});
    scheduler.run(&problem.op);
    EXPECT_TRUE(matches_reference(problem.op));
}

TEST(Scheduler, GivesEveryDevicesReason) {
    Scheduler scheduler = picky_then_cpu();
    scheduler.set(Setting::devices, "cuda");
    const Problem problem({.key_size = 80});
    EXPECT_THAT([&] { scheduler.run(&problem.op); },
                testing::ThrowsMessage<Unsupported>(testing::HasSubstr(
                    "picky: only a head size of 64; cpu: not allowed by TILEWISE_DEVICES")));
}

}  // namespace
}  // namespace tilewise::test
