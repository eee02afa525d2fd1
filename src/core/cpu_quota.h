// A container's share of the processors, which the affinity does not show.
#pragma once

#include <filesystem>
#include <optional>

namespace tilewise {

// The tightest quota of this process's control groups, rounded up to whole processors, or nothing if there is
// none. `root` has the system's proc/ and sys/.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace tilewise
