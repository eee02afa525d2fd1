#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <tilewise/tilewise.hpp>

#include "support/backends.h"

namespace tilewise::test {
namespace {

using testing::Each;
using testing::FloatEq;
using testing::HasSubstr;
using testing::StartsWith;

constexpr float kUntouched = -7;
constexpr int64_t kKeys = 4096;

// Two tokens and four heads over a cache with V[j] = j and Q = 0.
struct Call {
    Call() {
        for (size_t i = 0; i < values.size(); ++i) values[i] = std::floor(static_cast<float>(i) / 64);
    }

    std::vector<float> zeros = std::vector<float>(kKeys * 64);
    std::vector<float> values = zeros;
    std::vector<float> result = std::vector<float>(256, kUntouched);
    std::vector<float> sums = std::vector<float>(8, kUntouched);
    tilewise_tensor q = dense_tensor(zeros.data(), TILEWISE_F32, {1, 2, 4, 32});
    tilewise_tensor k = dense_tensor(zeros.data(), TILEWISE_F32, {1, kKeys, 2, 32});
    tilewise_tensor v = dense_tensor(values.data(), TILEWISE_F32, {1, kKeys, 2, 32});
    tilewise_tensor out = dense_tensor(result.data(), TILEWISE_F32, {1, 2, 4, 32});
    tilewise_tensor lse = dense_tensor(sums.data(), TILEWISE_F32, {1, 4, 2});
    tilewise_tensor extra = dense_tensor(zeros.data(), TILEWISE_F32, {3});
    tilewise_attention_desc desc{
        .struct_size = sizeof desc, .q = &q, .k = &k, .v = &v, .out = &out, .lse = &lse};

    bool is_right() const {
        return std::all_of(result.begin(), result.end(), [](float x) { return x == 2047.5F; });
    }
};

TEST(CApi, PassesOnEveryRule) {
    Call call;
    Context context;
    context.attention(call.desc);
    EXPECT_TRUE(call.is_right());
    EXPECT_THAT(call.sums, Each(FloatEq(std::log(4096.0F))));

    const auto first_token = [&](int64_t tilewise_attention_desc::*rule, int64_t value) {
        tilewise_attention_desc desc = call.desc;
        desc.*rule = value;
        context.attention(desc);
        return call.result[0];
    };
    EXPECT_FLOAT_EQ(first_token(&tilewise_attention_desc::causal, 1), 2047);
    EXPECT_FLOAT_EQ(first_token(&tilewise_attention_desc::window_left, 2), 4094);
    EXPECT_FLOAT_EQ(first_token(&tilewise_attention_desc::window_right, 1), 2047);
    EXPECT_FLOAT_EQ(first_token(&tilewise_attention_desc::chunk, 10), 4092.5F);
}

TEST(CApi, StridesLeftAtZeroAreRefusedUnlessTheyAreMeant) {
    Context context;
    for (const auto& [name, tensor] : {std::pair{"q:", &Call::q}, {"k:", &Call::k}, {"v:", &Call::v}}) {
        Call call;
        std::ranges::fill((call.*tensor).strides, 0);
        EXPECT_EQ(tilewise_attention(context.handle(), &call.desc), TILEWISE_INVALID_ARGUMENT);
        EXPECT_THAT(tilewise_last_error(),
                    testing::AllOf(StartsWith(name), HasSubstr("strides are all zero")));
        EXPECT_THAT(call.result, Each(kUntouched));
    }
    Call call;
    call.extra = {sizeof call.extra, call.zeros.data(), TILEWISE_F32, 2, {2, kKeys}};
    call.extra.allows_zero_strides = 1;
    call.desc.mask = &call.extra;
    context.attention(call.desc);
    EXPECT_TRUE(call.is_right());
}

TEST(CApi, APlanFollowsItsMaskUnlessThatIsDeclaredConstant) {
    Context context;
    for (const int64_t is_constant : {0, 1}) {
        Call call;
        std::vector<uint8_t> mask(kKeys);
        std::fill_n(mask.begin(), 3, 1);
        call.extra = dense_tensor(mask.data(), TILEWISE_BOOL, {kKeys});
        call.desc.mask = &call.extra;
        call.desc.constant_mask = is_constant;
        AttentionPlan plan(context, call.desc);
        std::ranges::fill(mask, 1);
        plan.run(call.desc);
        EXPECT_FLOAT_EQ(call.result[0], is_constant == 1 ? 1 : 2047.5F);
    }
}

TEST(CApi, RefusesABadCallByNameAndWritesNothing) {
    const std::vector<std::pair<const char*, void (*)(Call&)>> faults{
        {"desc:", [](Call& c) { c.desc.struct_size = 0; }},
        {"q:", [](Call& c) { c.desc.q = nullptr; }},
        {"q:", [](Call& c) { c.q.struct_size = 8; }},
        {"q:", [](Call& c) { --c.q.struct_size; }},
        {"q:", [](Call& c) { c.q.struct_size = offsetof(tilewise_tensor, buffer); }},
        {"q:", [](Call& c) { c.q.data = nullptr; }},
        {"q:", [](Call& c) { c.q.type = TILEWISE_Q8_0; }},
        {"q:", [](Call& c) { c.q.rank = 3; }},
        {"q:", [](Call& c) { c.q.rank = 5; }},
        {"q:", [](Call& c) { c.q.shape[3] = 5000; }},
        {"k:", [](Call& c) { c.k.type = 99; }},
        {"k:", [](Call& c) { c.k.type = static_cast<int32_t>(kFormats.size()) + 1; }},
        {"k:", [](Call& c) { c.k.type = TILEWISE_BOOL; }},
        {"k:", [](Call& c) { c.k.shape[1] = -1; }},
        {"k:", [](Call& c) { c.k.shape[3] = 16; }},
        {"k:", [](Call& c) { c.k.shape[2] = c.v.shape[2] = 3; }},
        {"k:", [](Call& c) { c.k.shape[2] = c.v.shape[2] = 0; }},
        {"k:", [](Call& c) { c.k.strides[1] = INT64_MIN; }},
        {"v:", [](Call& c) { c.v.shape[1] = 5; }},
        {"v:", [](Call& c) { c.v.type = TILEWISE_Q4_0, c.v.shape[3] = 40; }},
        {"out:", [](Call& c) { c.out.shape[1] = 1; }},
        {"out:", [](Call& c) { c.out.strides[2] = 0; }},
        {"out:", [](Call& c) { c.q.data = c.out.data; }},
        {"lse:", [](Call& c) { c.lse.type = TILEWISE_F16; }},
        {"lse:", [](Call& c) { std::swap(c.lse.shape[1], c.lse.shape[2]); }},
        {"mask:", [](Call& c) { c.desc.mask = &c.extra; }},
        {"mask_scales:", [](Call& c) { c.extra.shape[0] = 4, c.desc.mask_scales = &c.extra; }},
        {"alibi_slopes:", [](Call& c) { c.desc.alibi_slopes = &c.extra; }},
        {"sinks:", [](Call& c) { c.desc.sinks = &c.extra; }},
        {"scale:", [](Call& c) { c.desc.scale = NAN; }},
        {"softcap:", [](Call& c) { c.desc.softcap = -1; }},
        {"causal:", [](Call& c) { c.desc.causal = 2; }},
        {"window_left:", [](Call& c) { c.desc.window_left = -1; }},
        {"window_right:", [](Call& c) { c.desc.window_right = -1; }},
        {"chunk:", [](Call& c) { c.desc.chunk = -1; }},
    };
    Context context;
    for (const auto& [name, spoil] : faults) {
        Call call;
        spoil(call);
        EXPECT_EQ(tilewise_attention(context.handle(), &call.desc), TILEWISE_INVALID_ARGUMENT) << name;
        EXPECT_THAT(tilewise_last_error(), StartsWith(name));
        EXPECT_THAT(call.result, Each(kUntouched));
        EXPECT_THAT(call.sums, Each(kUntouched));
    }
}

TEST(CApi, OutputsMayBeSlicesOfOneBufferButShareNoByte) {
    Call call;
    std::vector<float> packed(8 * 33);
    call.out = dense_tensor(packed.data(), TILEWISE_F32, {1, 2, 4, 33});
    call.out.shape[3] = 32;
    call.lse.strides[1] = call.out.strides[2];
    call.lse.strides[2] = call.out.strides[1];
    Context context;
    call.lse.data = &packed[31];
    EXPECT_EQ(tilewise_attention(context.handle(), &call.desc), TILEWISE_INVALID_ARGUMENT);
    call.lse.data = &packed[32];
    context.attention(call.desc);
    EXPECT_FLOAT_EQ(packed[33], 2047.5F);
    EXPECT_FLOAT_EQ(packed.back(), std::log(4096.0F));
}

TEST(CApi, RefusesNullsAndNumbersOutOfRange) {
    Context context;
    for (const tilewise_status status :
         {tilewise_context_create(nullptr), tilewise_attention(nullptr, nullptr),
          tilewise_attention(context.handle(), nullptr), tilewise_tensor_set_dense_strides(nullptr),
          tilewise_context_set(context.handle(), TILEWISE_SETTING_LOG, nullptr),
          tilewise_context_set(context.handle(), 0, ""),
          tilewise_context_set_threads(context.handle(), -1)}) {
        EXPECT_EQ(status, TILEWISE_INVALID_ARGUMENT);
    }
}

TEST(CApi, TakesALaterReleasesDescriptionUnlessItUsesNewFields) {
    Call call;
    struct {
        tilewise_attention_desc known;
        int64_t added;
    } later{call.desc, 0};
    later.known.struct_size = sizeof later;
    Context context;
    EXPECT_EQ(tilewise_attention(context.handle(), &later.known), TILEWISE_OK);
    later.added = 1;
    EXPECT_EQ(tilewise_attention(context.handle(), &later.known), TILEWISE_INVALID_ARGUMENT);
}

TEST(CApi, CheckNeedsNoDataAndHeedsTheSettings) {
    Call call;
    call.q.data = call.out.data = nullptr;
    Context context;
    EXPECT_EQ(tilewise_attention_check(context.handle(), &call.desc), TILEWISE_OK);
    context.set(TILEWISE_SETTING_OPS, "matmul");
    EXPECT_EQ(tilewise_attention_check(context.handle(), &call.desc), TILEWISE_UNSUPPORTED);
    EXPECT_THAT(tilewise_last_error(), HasSubstr("TILEWISE_OPS"));
}

TEST(CApi, AMaskTooLargeToMarkIsAStatusAndTheContextLivesOn) {
    Call call;
    Call huge;
    huge.desc.lse = nullptr;
    huge.q.shape[1] = huge.out.shape[1] = kMaxTokens;
    huge.k.shape[1] = huge.v.shape[1] = kMaxLength;
    huge.q.strides[1] = huge.k.strides[1] = huge.v.strides[1] = 0;
    huge.extra = dense_tensor(huge.zeros.data(), TILEWISE_BOOL, {1, 1});
    huge.extra.shape[0] = kMaxTokens;
    huge.extra.shape[1] = kMaxLength;
    huge.extra.allows_zero_strides = 1;
    huge.desc.mask = &huge.extra;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): far from every input, and never touched
    huge.out.data = reinterpret_cast<void*>(uintptr_t{1} << 60);
    Context context;
    EXPECT_EQ(tilewise_attention(context.handle(), &huge.desc), TILEWISE_OUT_OF_MEMORY);
    context.attention(call.desc);
    EXPECT_TRUE(call.is_right());
}

TEST(CApi, RunsOnTheCallersPool) {
    Call call;
    Context context;
    context.set_threads(3);
    int max_tasks = 0;
    const auto pool = [](void* maximum, int32_t count, Threads::Task task, void* data) {
        *static_cast<int*>(maximum) = std::max(*static_cast<int*>(maximum), count);
        Threads::run_backwards(nullptr, count, task, data);
    };
    ASSERT_EQ(tilewise_context_set_parallel_for(context.handle(), pool, &max_tasks), TILEWISE_OK);
    context.attention(call.desc);
    EXPECT_EQ(max_tasks, 3);
    EXPECT_TRUE(call.is_right());
}

}  // namespace
}  // namespace tilewise::test
