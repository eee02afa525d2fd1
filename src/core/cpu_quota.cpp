#include "core/cpu_quota.h"

#include <algorithm>
#include <fstream>

#include "core/arithmetic.h"
#include "core/limits.h"

namespace tilewise {
namespace {

// Version 2 keeps both numbers in one file, and says "max" for no quota. Version 1 has two, and says -1.
std::optional<int> quota_of_group(const std::filesystem::path& group) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
        std::ifstream(group / "cpu.cfs_quota_us") >> quota;
        std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) return std::nullopt;
    return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), kMaxThreads));
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& root) {
    std::optional<int> tightest;
    std::ifstream groups(root / "proc/self/cgroup");
    // Each line is "number:controllers:path", and version 2's has no controllers.
    for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                                std::getline(groups, controllers, ':') &&
                                                std::getline(groups, path);) {
        if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
        const std::filesystem::path mount =
            root / (controllers.empty() ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
        // Up to the top, since a parent's quota counts too, and a container may see its own group there.
        for (std::filesystem::path group = std::filesystem::path(path).relative_path();;
             group = group.parent_path()) {
            if (const std::optional<int> quota = quota_of_group(mount / group))
                tightest = std::min(*quota, tightest.value_or(*quota));
            if (group.empty()) break;
        }
    }
    return tightest;
}

}  // namespace tilewise
