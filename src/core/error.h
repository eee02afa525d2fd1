// How the library refuses a call. The C API turns these into statuses.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace tilewise {

// The call is wrong.
struct InvalidArgument : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// The call is right, but no allowed device may run it.
struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A device could not do its work. Nothing has been written to host memory.
struct DeviceFailure : std::runtime_error {
    using std::runtime_error::runtime_error;
};
struct DeviceOutOfMemory : DeviceFailure {
    using DeviceFailure::DeviceFailure;
};
struct DeviceLost : DeviceFailure {
    using DeviceFailure::DeviceFailure;
};

// Joins strings and numbers.
template <class... Parts>
std::string text(const Parts&... parts) {
    std::string joined;
    const auto append = [&]<class Part>(const Part& part) {
        if constexpr (std::is_arithmetic_v<Part>) {
            joined += std::to_string(part);
        } else {
            joined += std::string_view(part);
        }
    };
    (append(parts), ...);
    return joined;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void reject(const Parts&... parts) {
    throw InvalidArgument(text(parts...));
}

}  // namespace tilewise
