// The TILEWISE_* variables, which the C API can also set.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/device.h"
#include "core/ops/definition.h"

namespace tilewise {

enum class LogLevel { off, error, warning, info, debug };
enum class Setting { devices, ops, log, stats, offload_min_batch };

// In the order of the enums.
inline constexpr std::array<std::string_view, 5> kLogLevelNames{"off", "error", "warning", "info", "debug"};
inline constexpr std::array<const char*, 5> kSettingVariables{
    "TILEWISE_DEVICES", "TILEWISE_OPS", "TILEWISE_LOG", "TILEWISE_STATS", "TILEWISE_OFFLOAD_MIN_BATCH"};

class Settings {
public:
    // Both throw InvalidArgument, naming the variable.
    static Settings from_environment();
    void set(Setting setting, std::string_view value);

    bool allows(Device device) const { return devices_[static_cast<size_t>(device)]; }
    bool names(Device device) const { return !named_devices_.empty() && allows(device); }
    bool lists_before_cpu(Device device) const;
    bool allows(Op op) const { return ops_[static_cast<size_t>(op)]; }
    bool allows_no_device() const { return devices_.none(); }

    std::optional<int64_t> offload_min_batch() const { return offload_min_batch_; }

    // Absolute, or empty for none.
    const std::string& stats_file() const { return stats_file_; }

    bool logs(LogLevel level) const { return level <= log_level_; }
    void log(LogLevel level, std::string_view message) const;

private:
    std::bitset<kDeviceNames.size()> devices_{~0ULL};
    std::vector<size_t> named_devices_;  // in the order given
    std::optional<int64_t> offload_min_batch_;
    std::bitset<kOpNames.size()> ops_{~0ULL};
    LogLevel log_level_ = LogLevel::warning;
    std::string stats_file_;
};

// One line on standard error, whatever the level.
void print_message(std::string_view message);

}  // namespace tilewise
