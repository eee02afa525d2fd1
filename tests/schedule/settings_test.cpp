#include "schedule/settings.h"

#include <gmock/gmock.h>

#include "core/error.h"

namespace tilewise::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Settings, ForgiveCaseAndSpaces) {
    Settings settings;
    settings.set(Setting::devices, " CUDA ,\tcpu,");
    EXPECT_TRUE(settings.allows(Device::cpu) && settings.allows(Device::cuda) &&
                !settings.allows(Device::vulkan));
    settings.set(Setting::ops, "Expert_Matmul");
    EXPECT_TRUE(settings.allows(Op::expert_matmul) && !settings.allows(Op::attention));
    settings.set(Setting::log, " Debug\r\n");
    EXPECT_TRUE(settings.logs(LogLevel::debug));
    settings.set(Setting::devices, " None ");
    EXPECT_TRUE(settings.allows_no_device());
}

TEST(Settings, EmptyMeansTheDefault) {
    Settings settings;
    settings.set(Setting::devices, "none");
    settings.set(Setting::devices, " ");
    EXPECT_TRUE(settings.allows(Device::cpu));
    settings.set(Setting::log, "off");
    settings.set(Setting::log, "");
    EXPECT_TRUE(settings.logs(LogLevel::warning) && !settings.logs(LogLevel::info));
}

TEST(Settings, ASwitchWordIsNoFileName) {
    Settings settings;
    for (const char* word : {"off", " OFF ", "0", "none", "false", "no"}) {
        settings.set(Setting::stats, word);
        EXPECT_EQ(settings.stats_file(), "") << word;
    }
    for (const char* word : {"1", "on", "True", "yes"}) {
        EXPECT_THAT([&] { settings.set(Setting::stats, word); },
                    ThrowsMessage<InvalidArgument>(HasSubstr("a file's path")));
    }
}

TEST(Settings, AWrongValueNamesTheVariableAndChangesNothing) {
    Settings settings;
    settings.set(Setting::devices, "cuda");
    const auto expect_refused = [&](Setting setting, const char* value, const char* variable,
                                    const char* detail) {
        EXPECT_THAT([&] { settings.set(setting, value); },
                    ThrowsMessage<InvalidArgument>(AllOf(HasSubstr(variable), HasSubstr(detail))));
    };
    expect_refused(Setting::devices, "cpu,gpu", "TILEWISE_DEVICES", "\"gpu\"");
    expect_refused(Setting::devices, "cpu,none", "TILEWISE_DEVICES", "\"none\"");
    expect_refused(Setting::ops, ",", "TILEWISE_OPS", "empty");
    expect_refused(Setting::log, "loud", "TILEWISE_LOG", "\"loud\"");
    expect_refused(Setting::stats, "/no/such/folder/stats.json", "TILEWISE_STATS", "/no/such/folder");
    expect_refused(Setting::stats, "/", "TILEWISE_STATS", "cannot write");
    EXPECT_FALSE(settings.allows(Device::cpu));
}

}  // namespace
}  // namespace tilewise::test
