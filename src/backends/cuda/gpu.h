// The process's one CUDA device, used through its primary context, as the CUDA runtime and PyTorch use it.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/driver.h"

namespace tilewise::cuda {

class Gpu {
public:
    // The device that is current at the first call, or else the first one. That call starts the driver, but
    // makes no context. Throws Unsupported.
    static const Gpu& get();

    // Why it cannot be used, or nothing.
    static std::optional<std::string> obstacle();

    // Throws a DeviceFailure, or InvalidArgument for a fault of the caller's stream.
    static void check(CUresult result, const char* doing);

    // Ours, for work on host tensors alone, which may then run while the caller's stream is captured.
    static CUstream own_stream();

    CUdevice device = 0;
    std::string description;
    int capability = 0;  // as 90 for 9.0
    int processors = 0;
    int shared_bytes = 0;  // the most that a block can have
};

// Makes the device current, and lets this thread allocate while a stream is captured.
class Current {
public:
    Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

private:
    CUstreamCaptureMode callers_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// For destructors, which can do nothing about a device that is gone.
template <class Release>
void release_on_gpu(Release release) noexcept {
    try {
        const Current current;
        release(Driver::get());
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
}

}  // namespace tilewise::cuda
