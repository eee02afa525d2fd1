#include "every_call.h"
#include "support/allocations.h"

namespace tilewise::test {
namespace {

// Memory runs out after this many allocations, until the call that met that has returned.
class Shortage {
public:
    Shortage(const EveryCall& calls, int64_t allowed) : calls_(calls), left_(allowed) {}

    bool has_come() const { return left_ < 0; }

    void attempt(std::string_view name, const std::function<tilewise_status()>& call) {
        if (has_come()) return EveryCall::expect_success(name, call);
        const auto untouched = calls_.memory();
        const int64_t before = allocations();
        fail_allocations_from(before + left_);
        const tilewise_status status = call();
        fail_allocations_from(INT64_MAX);
        left_ -= allocations() - before;
        EXPECT_EQ(status, has_come() ? TILEWISE_OUT_OF_MEMORY : TILEWISE_OK) << name;
        if (!has_come()) return;
        EXPECT_STREQ(tilewise_last_error(), "out of memory");
        EXPECT_TRUE(name == "graph_run" || calls_.memory() == untouched) << name << " failed, but wrote";
        EveryCall::expect_success(name, call);
    }

private:
    const EveryCall& calls_;
    int64_t left_;
};

TEST(FailedAllocations, EachIsAStatusAndTheCallThenWorks) {
    const auto expected = EveryCall::undisturbed(3);
    int faults = 0;
    for (; !HasFailure(); ++faults) {
        SCOPED_TRACE(testing::Message() << "allocation " << faults);
        EveryCall calls;
        Shortage shortage(calls, faults);
        tilewise_context* context = nullptr;
        shortage.attempt("context_create", [&] { return tilewise_context_create(&context); });
        tilewise_context_set_threads(context, 3);
        calls.run(context, std::bind_front(&Shortage::attempt, &shortage));
        tilewise_context_destroy(context);
        EXPECT_TRUE(calls.memory() == expected);
        if (!shortage.has_come()) break;
    }
    RecordProperty("faults", faults);
    EXPECT_GT(faults, 50) << "the allocations no longer reach the replaced operator new";
}

}  // namespace
}  // namespace tilewise::test
