#include <gmock/gmock.h>

#include <numeric>
#include <tilewise/tilewise.hpp>

#include "support/backends.h"

namespace tilewise::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::StartsWith;

std::vector<tilewise_device> devices() {
    if (!gpu_under_test()) return {TILEWISE_DEVICE_CPU};
    return {TILEWISE_DEVICE_CPU,
            gpu_under_test() == Device::cuda ? TILEWISE_DEVICE_CUDA : TILEWISE_DEVICE_VULKAN};
}

std::string name_for(tilewise_device device) {
    return std::string(name_of(device == TILEWISE_DEVICE_CPU ? Device::cpu : *gpu_under_test()));
}

class Buffers : public testing::TestWithParam<tilewise_device> {
protected:
    Buffers() { context_.set(TILEWISE_SETTING_DEVICES, name_for(GetParam()).c_str()); }

    static bool is_on_gpu() { return GetParam() != TILEWISE_DEVICE_CPU; }

    static void expect_refusal(tilewise_status status, const char* start,
                               tilewise_status expected = TILEWISE_INVALID_ARGUMENT) {
        EXPECT_EQ(status, expected);
        EXPECT_THAT(tilewise_last_error(), testing::HasSubstr(start));
    }

    Context context_;
};

TEST_P(Buffers, CopiesTakeEffectInTheOrderOfTheirCalls) {
    Buffer buffer(context_, GetParam(), 16);
    std::array<float, 4> source{1, 2, 3, 4};
    std::array<float, 4> early{};
    std::array<float, 4> late{};
    std::array<tilewise_event*, 4> events{};
    throw_on_failure(tilewise_buffer_write(buffer.handle(), 0, source.data(), 16, events.data()));
    source.fill(9);
    throw_on_failure(tilewise_buffer_read(buffer.handle(), 0, early.data(), 16, &events[1]));
    throw_on_failure(tilewise_buffer_write(buffer.handle(), 4, source.data(), 8, &events[2]));
    throw_on_failure(tilewise_buffer_read(buffer.handle(), 0, late.data(), 16, &events[3]));
    for (const int index : {3, 1, 1}) EXPECT_EQ(tilewise_event_wait(events[index]), TILEWISE_OK);
    for (tilewise_event* event : events) tilewise_event_destroy(event);
    EXPECT_THAT(early, ElementsAre(1, 2, 3, 4));
    EXPECT_THAT(late, ElementsAre(1, 9, 9, 4));
}

// The least that Vulkan allows in one binding is 128 MiB.
TEST_P(Buffers, HoldACacheLargerThanOneBindingAndOutliveTheirContext) {
    constexpr int64_t kPages = 35'000;
    std::vector<float> values(kPages * 16 * 64);
    for (size_t index = 0; index < values.size(); ++index) values[index] = static_cast<float>(index >> 10);
    std::optional<Context> first(std::in_place);
    first->set(TILEWISE_SETTING_DEVICES, "cpu,vulkan,cuda");
    Buffer memory(*first, GetParam(), 4 * values.size());
    first.reset();
    memory.write(0, values.data(), 4 * values.size());

    const std::array<int32_t, 2> pages{kPages - 1, 3};
    std::vector<float> ones(size_t{16} * 64, 1);
    const std::vector<float> zeros(64);
    std::vector<float> result(64);
    const tilewise_tensor cache = memory.tensor(TILEWISE_F32, {kPages, 16, 1, 64});
    const tilewise_tensor table = dense_tensor(pages.data(), TILEWISE_I32, {1, 2});
    const tilewise_sequences sequences{.struct_size = sizeof sequences, .page_table = &table};
    const tilewise_tensor q = dense_tensor(zeros.data(), TILEWISE_F32, {1, 1, 1, 64});
    const tilewise_tensor out = dense_tensor(result.data(), TILEWISE_F32, {1, 1, 1, 64});
    const tilewise_attention_desc desc{.struct_size = sizeof desc,
                                       .q = &q,
                                       .k = &cache,
                                       .v = &cache,
                                       .out = &out,
                                       .key_sequences = &sequences};
    context_.attention(desc);
    EXPECT_THAT(result, Each(FloatEq((kPages + 2) / 2.0F)));

    const tilewise_tensor tokens = dense_tensor(ones.data(), TILEWISE_F32, {1, 16, 1, 64});
    context_.append({.struct_size = sizeof(tilewise_append_desc),
                     .k = &tokens,
                     .k_cache = &cache,
                     .cache_sequences = &sequences});
    context_.attention(desc);
    EXPECT_THAT(result, Each(FloatEq(2)));

    std::vector<float> fetched(values.size());
    memory.read(0, fetched.data(), 4 * fetched.size());
    std::fill(values.end() - 16 * 64, values.end(), 1);
    EXPECT_TRUE(fetched == values);
}

TEST_P(Buffers, WrongCallsNameTheArgument) {
    Buffer buffer(context_, GetParam(), 16);
    std::array<float, 8> host{};
    tilewise_buffer* made = buffer.handle();
    expect_refusal(tilewise_buffer_create(context_.handle(), 0, 8, &made), "device:");
    EXPECT_EQ(made, nullptr);
    expect_refusal(tilewise_buffer_create(context_.handle(), GetParam(), 0, &made), "size:");
    expect_refusal(tilewise_buffer_create(context_.handle(), GetParam(), SIZE_MAX, &made), "size:");
    expect_refusal(tilewise_buffer_create(context_.handle(), GetParam(), 8, nullptr), "buffer:");
    expect_refusal(tilewise_buffer_create(nullptr, GetParam(), 8, &made), "context:");
    expect_refusal(tilewise_buffer_write(nullptr, 0, host.data(), 4, nullptr), "buffer:");
    expect_refusal(tilewise_buffer_write(buffer.handle(), 0, nullptr, 4, nullptr), "source:");
    expect_refusal(tilewise_buffer_write(buffer.handle(), 17, host.data(), 0, nullptr), "offset:");
    expect_refusal(tilewise_buffer_read(buffer.handle(), 4, host.data(), SIZE_MAX, nullptr), "size:");
    expect_refusal(tilewise_buffer_read(buffer.handle(), 0, nullptr, 4, nullptr), "target:");
    expect_refusal(tilewise_event_wait(nullptr), "event:");
    EXPECT_EQ(tilewise_buffer_write(buffer.handle(), 16, nullptr, 0, nullptr), TILEWISE_OK);
    context_.set(TILEWISE_SETTING_DEVICES, "none");
    expect_refusal(tilewise_buffer_create(context_.handle(), GetParam(), 8, &made), "TILEWISE_DEVICES",
                   TILEWISE_UNSUPPORTED);
}

TEST_P(Buffers, ATensorMustLieWithinItsBuffer) {
    Buffer buffer(context_, GetParam(), 20);
    const std::array<float, 5> values{1, 2, 3, 4, 5};
    buffer.write(0, values.data(), 20);
    std::array<float, 2> result{};
    const tilewise_tensor x = dense_tensor(values.data(), TILEWISE_F32, {1, 2});
    const tilewise_tensor out = dense_tensor(result.data(), TILEWISE_F32, {1, 2});
    const auto multiply = [&](int64_t offset, int64_t row_stride) {
        tilewise_tensor weights = buffer.tensor(TILEWISE_F32, {2, 2});
        weights.data = static_cast<char*>(weights.data) + offset;
        weights.strides[0] = row_stride;
        const tilewise_matmul_desc desc{sizeof desc, &weights, &x, &out};
        return tilewise_matmul(context_.handle(), &desc);
    };
    for (const auto& [offset, stride] : {std::pair{8, 8}, {-4, 8}, {4, -8}, {0, 16}})
        expect_refusal(multiply(offset, stride), "weights: it does not lie within its buffer");
    if (is_on_gpu()) expect_refusal(multiply(2, 8), "weights: in a device buffer", TILEWISE_UNSUPPORTED);
    EXPECT_THAT(result, Each(0));
    EXPECT_EQ(multiply(12, -8), TILEWISE_OK);
    EXPECT_THAT(result, ElementsAre(14, 8));

    if (!is_on_gpu()) return;
    const tilewise_tensor experts = buffer.tensor(TILEWISE_I32, {1, 1});
    const tilewise_matmul_desc desc{sizeof desc, &x, &x, &out, &experts};
    EXPECT_EQ(tilewise_matmul(context_.handle(), &desc), TILEWISE_INVALID_ARGUMENT);
    EXPECT_THAT(tilewise_last_error(),
                StartsWith(GetParam() == TILEWISE_DEVICE_CUDA
                               ? "weights"
                               : "experts: I32 and I64 tensors must be in host memory"));
    context_.set(TILEWISE_SETTING_DEVICES, "cpu");
    EXPECT_EQ(multiply(0, 8), TILEWISE_OK) << "the CPU gets a copy";
    EXPECT_THAT(result, ElementsAre(5, 11));
}

INSTANTIATE_TEST_SUITE_P(On, Buffers, testing::ValuesIn(devices()),
                         [](const auto& each) { return name_for(each.param); });

// Programs built against the first release pass a shorter struct, with anything after it.
TEST(FirstRelease, ItsTensorsAreStillRead) {
    const float three = 3;
    float result = 0;
    std::array tensors{dense_tensor(&three, TILEWISE_F32, {1, 1}),
                       dense_tensor(&result, TILEWISE_F32, {1, 1})};
    for (tilewise_tensor& tensor : tensors) {
        tensor.struct_size = 96;
        tensor.allows_zero_strides = 77;
    }
    Context().matmul({sizeof(tilewise_matmul_desc), tensors.data(), tensors.data(), &tensors[1]});
    EXPECT_EQ(result, 9);
}

}  // namespace
}  // namespace tilewise::test
