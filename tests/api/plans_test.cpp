#include "api/serving_step.h"
#include "support/allocations.h"

namespace tilewise::test {
namespace {

using Step = ServingStep;
using testing::StartsWith;
using testing::ThrowsMessage;

auto is_refused(const char* message_start) { return ThrowsMessage<Exception>(StartsWith(message_start)); }

TEST(CApiPlans, RefuseACallThatTheyDoNotFit) {
    const std::vector<Fault> faults{
        {"plan:",
         [](Step& s) {
             s.after.lengths = s.ints({16, 19});
         }},
        {"plan:",
         [](Step& s) {
             s.tokens.offsets = s.ints({0, 2, 3});
         }},
        {"plan:",
         [](Step& s) {
             s.tokens.offsets = s.ints({0, 1}), s.after.lengths = s.ints({16});
         }},
        {"plan:", [](Step& s) { s.q->shape[2] = s.out->shape[2] = s.lse->shape[1] = 2; }},
        {"plan:", [](Step& s) { s.k_cache->shape[2] = s.v_cache->shape[2] = 1; }},
        {"plan:", [](Step& s) { s.q->shape[3] = s.k_cache->shape[3] = 16; }},
        {"plan:", [](Step& s) { s.out->shape[3] = s.v_cache->shape[3] = 16; }},
        {"plan:", [](Step& s) { s.k_cache->type = TILEWISE_F16; }},
        {"plan:", [](Step& s) { s.v_cache->type = TILEWISE_BF16; }},
        {"plan:", [](Step& s) { s.attention.qv = s.part_out; }},
        {"plan:", [](Step& s) { s.attention.mask = s.floats({18}); }},
        {"plan:", [](Step& s) { s.attention.causal = 1; }},
        {"plan:", [](Step& s) { s.attention.window_left = 4; }},
        {"plan:", [](Step& s) { s.attention.batch_invariant = 1; }},
        {"key_sequences.page_table:",
         [](Step& s) {
             s.after.page_table = s.ints({2, 2}, {2, -1, 3, 4});
         }},
        {"v:", [](Step& s) { s.v_cache->data = nullptr; }},
    };
    Context context;
    for (const int64_t most_keys : {0, 18}) {
        tilewise_plan* plan = nullptr;
        const Step planned;
        ASSERT_EQ(tilewise_plan_create(context.handle(), &planned.attention, most_keys, &plan), TILEWISE_OK);
        expect_refusals(faults, [&](Step& s) { return tilewise_plan_run(plan, &s.attention, nullptr, 0); });
        tilewise_plan_destroy(plan);
    }
}

TEST(CApiPlans, OfRealLengthsFitNoOtherLengthsPositionsOrMask) {
    Step step;
    step.attention.mask = step.floats({18});
    Context context;
    AttentionPlan plan(context, step.attention);
    plan.run(step.attention);

    tilewise_attention_desc other = step.attention;
    other.mask = step.floats({18});
    EXPECT_THAT([&] { plan.run(other); }, is_refused("plan:"));
    other = step.attention;
    other.first_positions = step.ints({0});
    EXPECT_THAT([&] { plan.run(other); }, is_refused("plan:"));
    step.after.lengths = step.ints({16, 17});
    EXPECT_THAT([&] { plan.run(step.attention); }, is_refused("plan:"));
}

TEST(CApiPlans, AreMadeWithoutDataButForTheIndicesAndTheMask) {
    Step step;
    step.q->data = step.k_cache->data = step.v_cache->data = step.out->data = step.lse->data = nullptr;
    Context context;
    const auto create = [&] { return AttentionPlan(context, step.attention).workspace_size(); };
    EXPECT_GT(create(), 0);
    step.attention.mask = step.k;
    *step.k = dense_tensor(nullptr, TILEWISE_F32, {18});
    EXPECT_THAT(create, is_refused("mask:"));
}

TEST(CApiPlans, RefuseAMostKeysThatCannotHold) {
    Step step;
    Context context;
    const auto create = [&](int64_t most_keys) {
        return [&, most_keys] { AttentionPlan(context, step.attention, most_keys); };
    };
    EXPECT_THAT(create(-1), is_refused("most_keys:"));
    EXPECT_THAT(create(INT64_MAX), is_refused("most_keys:"));
    step.attention.batch_invariant = 1;
    EXPECT_THAT(create(100), is_refused("most_keys:"));
    step.attention.batch_invariant = 0;
    step.attention.mask = step.floats({18});
    EXPECT_THAT(create(100), is_refused("most_keys:"));
}

TEST(CApiPlans, RefuseNullsAndLeaveTheHandleNull) {
    Step step;
    Context context;
    for (tilewise_context* handle : std::array<tilewise_context*, 2>{context.handle(), nullptr}) {
        auto* plan = reinterpret_cast<tilewise_plan*>(&step);
        EXPECT_EQ(tilewise_plan_create(handle, nullptr, 0, &plan), TILEWISE_INVALID_ARGUMENT);
        EXPECT_EQ(plan, nullptr);
    }
    EXPECT_EQ(tilewise_plan_create(context.handle(), &step.attention, 0, nullptr), TILEWISE_INVALID_ARGUMENT);
    EXPECT_EQ(tilewise_plan_run(nullptr, &step.attention, nullptr, 0), TILEWISE_INVALID_ARGUMENT);
    EXPECT_EQ(tilewise_plan_workspace_size(nullptr), 0);
    tilewise_plan_destroy(nullptr);
}

TEST(CApiPlans, RefuseAWorkspaceThatIsTooSmall) {
    const Step step;
    Context context;
    AttentionPlan plan(context, step.attention);
    std::vector<std::byte> workspace(plan.workspace_size() - 1);
    EXPECT_THAT([&] { plan.run(step.attention, workspace.data(), workspace.size()); },
                is_refused("workspace_size:"));
    EXPECT_EQ(Step::value(step.out, 0), Step::kUntouched);
}

TEST(CApiPlans, RefuseAWorkspaceThatHoldsAnArgument) {
    Context context;
    AttentionPlan plan(context, Step().attention);
    std::vector<int32_t> workspace(plan.workspace_size());
    for (const auto argument : {&Step::out, &Step::q, &Step::offsets}) {
        const Step step;
        std::copy_n(static_cast<const int32_t*>(step.offsets->data), 3, workspace.begin());
        (step.*argument)->data = workspace.data();
        EXPECT_THAT([&] { plan.run(step.attention, workspace.data(), plan.workspace_size()); },
                    is_refused("workspace:"));
    }
}

TEST(CApiPlans, AllocateNothingButTheirOwnWorkspaceOnce) {
    for (const int64_t most_keys : {0, 100'000}) {
        Step step;
        step.after.left_padding = step.attention.first_positions = step.ints({0, 0});
        step.after.rows = step.ints({0, 1});
        step.attention.k_descales = step.attention.sinks = step.floats({1});
        Context context;
        context.set_threads(2);
        AttentionPlan plan(context, step.attention, most_keys);
        std::vector<std::byte> workspace(plan.workspace_size());

        const int64_t before = allocations();
        plan.run(step.attention, workspace.data(), workspace.size());
        EXPECT_EQ(allocations(), before);
        plan.run(step.attention);
        plan.run(step.attention);
        EXPECT_EQ(allocations(), before + 1);
    }
}

}  // namespace
}  // namespace tilewise::test
