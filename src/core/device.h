#pragma once

#include <array>
#include <string_view>

namespace tilewise {

enum class Device { cpu, vulkan, cuda };

// In the order of the enum.
inline constexpr std::array<std::string_view, 3> kDeviceNames{"cpu", "vulkan", "cuda"};

constexpr std::string_view name_of(Device device) { return kDeviceNames[static_cast<size_t>(device)]; }

}  // namespace tilewise
