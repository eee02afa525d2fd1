#include "core/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>

#include "core/error.h"

namespace tilewise::test {
namespace {

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
    const std::filesystem::path root = text(testing::TempDir(), "tilewise-quota-", getpid());
    for (const auto& [name, contents] : files) {
        std::filesystem::create_directories((root / name).parent_path());
        std::ofstream(root / name) << contents << '\n';
    }
    const std::optional<int> quota = cpu_quota(root);
    std::filesystem::remove_all(root);
    return quota;
}

TEST(CpuQuota, IsTheTightestOnThePathRoundedUp) {
    EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "150000 100000"}}), 2);
    EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/app"},
                          {"sys/fs/cgroup/pod/cpu.max", "300000 100000"},
                          {"sys/fs/cgroup/pod/app/cpu.max", "800000 100000"}}),
              3);
}

TEST(CpuQuota, IsReadFromVersionOneInAContainerThatSeesOnlyItsOwnGroup) {
    EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1"},
                          {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000"},
                          {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
              1);
}

TEST(CpuQuota, MayBeAbsent) {
    EXPECT_EQ(quota_with({}), std::nullopt);
    EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}),
              std::nullopt);
}

}  // namespace
}  // namespace tilewise::test
