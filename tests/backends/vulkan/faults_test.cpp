// These need mock_loader.c, and a process each. tests/vulkan/test_faults.py starts them.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tilewise/tilewise.hpp>

#include "backends/vulkan/commands.h"

namespace tilewise::test {
namespace {

using testing::HasSubstr;

class DISABLED_VulkanFaults : public testing::Test {
protected:
    DISABLED_VulkanFaults() { context_.set(TILEWISE_SETTING_DEVICES, "vulkan"); }

    // 3 x 3, for each of so many outputs.
    tilewise_status multiply(int64_t outputs = 1) {
        const std::vector<float> threes(outputs, 3);
        result_.assign(outputs, 0);
        const tilewise_tensor weights = dense_tensor(threes.data(), TILEWISE_F32, {outputs, 1});
        const tilewise_tensor x = dense_tensor(threes.data(), TILEWISE_F32, {1, 1});
        const tilewise_tensor out = dense_tensor(result_.data(), TILEWISE_F32, {1, outputs});
        const tilewise_matmul_desc desc{sizeof desc, &weights, &x, &out};
        const tilewise_status status = tilewise_matmul(context_.handle(), &desc);
        EXPECT_THAT(result_, testing::Each(status == TILEWISE_OK ? 9 : 0));
        return status;
    }

    void expect_the_cpu_to_carry_on() {
        context_.set(TILEWISE_SETTING_DEVICES, "");
        EXPECT_EQ(multiply(), TILEWISE_OK);
    }

    Context context_;
    std::vector<float> result_;
};

TEST_F(DISABLED_VulkanFaults, NoMemory) {
    EXPECT_EQ(multiply(), TILEWISE_OK);
    tilewise_buffer* buffer = nullptr;
    EXPECT_EQ(tilewise_buffer_create(context_.handle(), TILEWISE_DEVICE_VULKAN, size_t{1} << 47, &buffer),
              TILEWISE_OUT_OF_MEMORY);
    setenv("MOCK_VULKAN_FULL", "1", 1);
    EXPECT_EQ(tilewise_buffer_create(context_.handle(), TILEWISE_DEVICE_VULKAN, 64, &buffer),
              TILEWISE_OUT_OF_MEMORY);
    EXPECT_EQ(multiply(3'000'000), TILEWISE_OUT_OF_MEMORY);
    EXPECT_THAT(tilewise_last_error(), HasSubstr("vulkan: out of memory"));
    unsetenv("MOCK_VULKAN_FULL");
    EXPECT_EQ(multiply(), TILEWISE_OK);
    expect_the_cpu_to_carry_on();
}

TEST_F(DISABLED_VulkanFaults, LostDevice) {
    EXPECT_EQ(multiply(), TILEWISE_OK);
    Buffer buffer(context_, TILEWISE_DEVICE_VULKAN, 4);
    setenv("MOCK_VULKAN_LOSE_AFTER", "0", 1);
    EXPECT_EQ(multiply(), TILEWISE_DEVICE_LOST);
    EXPECT_EQ(tilewise_buffer_read(buffer.handle(), 0, result_.data(), 4, nullptr), TILEWISE_DEVICE_LOST);
    EXPECT_EQ(multiply(), TILEWISE_UNSUPPORTED);
    EXPECT_THAT(tilewise_last_error(), HasSubstr("vulkan: the device was lost"));
    expect_the_cpu_to_carry_on();
}

TEST_F(DISABLED_VulkanFaults, LostWhileOffloading) {
    context_.set(TILEWISE_SETTING_DEVICES, "vulkan,cpu");
    context_.set(TILEWISE_SETTING_OFFLOAD_MIN_BATCH, "1");
    EXPECT_EQ(multiply(), TILEWISE_OK);
    setenv("MOCK_VULKAN_LOSE_AFTER", "0", 1);
    testing::internal::CaptureStderr();
    for (int call = 0; call < 3; ++call) EXPECT_EQ(multiply(), TILEWISE_OK);
    EXPECT_EQ(
        testing::internal::GetCapturedStderr(),
        "tilewise: vulkan: the device was lost while starting work (VkResult -4); going on with the CPU\n");
}

TEST_F(DISABLED_VulkanFaults, ForkedChild) {
    EXPECT_EQ(multiply(), TILEWISE_OK);
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        EXPECT_EQ(multiply(), TILEWISE_UNSUPPORTED);
        EXPECT_THAT(tilewise_last_error(), HasSubstr("forked"));
        expect_the_cpu_to_carry_on();
        context_ = Context();
        _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(multiply(), TILEWISE_OK);
}

// To show that the validation layer would notice.
TEST_F(DISABLED_VulkanFaults, MissingBarrier) {
    using vulkan::Buffer;
    vulkan::Gpu& gpu = vulkan::Gpu::get();
    const Buffer host(gpu, Buffer::Side::host, 4);
    const Buffer device(gpu, Buffer::Side::device, 4);
    const VkBufferCopy word = vulkan::region(0, 0, 4);
    vulkan::Commands commands(gpu);
    commands.begin();
    commands.copy(host, device, {&word, 1});
    commands.copy(device, host, {&word, 1});
    EXPECT_NO_THROW(gpu.wait(commands.submit()));
}

}  // namespace
}  // namespace tilewise::test
