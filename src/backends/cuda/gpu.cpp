#include "backends/cuda/gpu.h"

#include <array>
#include <atomic>
#include <variant>

#include "core/error.h"

namespace tilewise::cuda {
namespace {

constexpr int kMinCapability = 80;

std::atomic<bool> lost{false};

std::string error_name(CUresult result) {
    const char* name = nullptr;
    Driver::get().cuGetErrorName(result, &name);
    return name != nullptr ? name : text("error ", int{result});
}

bool is_lasting(CUresult result) {
    // A newer driver gives these to a build whose toolkit has no names for them.
    constexpr int kContained = 226;
    constexpr int kTensorMemoryLeak = 721;
    switch (int{result}) {
        // Those after which, says cuda.h, the process must be relaunched.
        case kContained:
        case kTensorMemoryLeak:
        case CUDA_ERROR_ILLEGAL_ADDRESS:
        case CUDA_ERROR_LAUNCH_TIMEOUT:
        case CUDA_ERROR_HARDWARE_STACK_ERROR:
        case CUDA_ERROR_ILLEGAL_INSTRUCTION:
        case CUDA_ERROR_MISALIGNED_ADDRESS:
        case CUDA_ERROR_INVALID_ADDRESS_SPACE:
        case CUDA_ERROR_INVALID_PC:
        case CUDA_ERROR_LAUNCH_FAILED:
        case CUDA_ERROR_MPS_CLIENT_TERMINATED:
        case CUDA_ERROR_EXTERNAL_DEVICE:
        // The context has ended, or a forked process never had it.
        case CUDA_ERROR_ASSERT:
        case CUDA_ERROR_CONTEXT_IS_DESTROYED:
        case CUDA_ERROR_ECC_UNCORRECTABLE:
        case CUDA_ERROR_NOT_INITIALIZED:
        case CUDA_ERROR_DEINITIALIZED:
        case CUDA_ERROR_UNKNOWN: return true;
        default: return false;
    }
}

Gpu find_gpu() {
    const Driver& driver = Driver::get();
    const auto require = [](CUresult result) {
        if (result != CUDA_SUCCESS)
            throw Unsupported(text("the NVIDIA driver offers no GPU (", error_name(result), ")"));
    };
    Gpu gpu;
    require(driver.cuInit(0));
    if (driver.cuCtxGetDevice(&gpu.device) != CUDA_SUCCESS) require(driver.cuDeviceGet(&gpu.device, 0));
    const auto attribute = [&](CUdevice_attribute which) {
        int value = 0;
        require(driver.cuDeviceGetAttribute(&value, which, gpu.device));
        return value;
    };
    std::array<char, 256> name{};
    require(driver.cuDeviceGetName(name.data(), name.size() - 1, gpu.device));
    gpu.capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    gpu.processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    gpu.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    gpu.description = text(name.data(), " (sm_", gpu.capability, ", ", gpu.processors, " SMs)");
    if (gpu.capability < kMinCapability)
        throw Unsupported(text(gpu.description, " is older than sm_", kMinCapability));
    return gpu;
}

// It is never released, since a host may still compute while it exits.
CUcontext primary_context() {
    static CUcontext context = [] {
        CUcontext retained = nullptr;
        Gpu::check(Driver::get().cuDevicePrimaryCtxRetain(&retained, Gpu::get().device), "opening it");
        return retained;
    }();
    return context;
}

}  // namespace

const Gpu& Gpu::get() {
    static const auto* const found =
        new std::variant<Gpu, Unsupported>([]() -> std::variant<Gpu, Unsupported> {
            try {
                return find_gpu();
            } catch (const Unsupported& reason) {
                return reason;
            }
        }());
    if (const auto* reason = std::get_if<Unsupported>(found)) throw Unsupported(reason->what());
    return std::get<Gpu>(*found);
}

std::optional<std::string> Gpu::obstacle() {
    if (lost) return "the device was lost";
    try {
        get();
        return std::nullopt;
    } catch (const Unsupported& reason) {
        return reason.what();
    }
}

void Gpu::check(CUresult result, const char* doing) {
    if (result == CUDA_SUCCESS) return;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        throw DeviceOutOfMemory(text("cuda: out of memory while ", doing));
    const std::string what = text(error_name(result), " while ", doing);
    if (result == CUDA_ERROR_INVALID_HANDLE ||
        (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED && result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD))
        reject("stream: ", what);
    if (!is_lasting(result)) throw DeviceFailure(text("cuda: ", what));
    lost = true;
    throw DeviceLost(text("cuda: the device was lost (", what, ")"));
}

CUstream Gpu::own_stream() {
    static CUstream stream = [] {
        CUstream made = nullptr;
        check(Driver::get().cuStreamCreate(&made, CU_STREAM_NON_BLOCKING), "opening it");
        return made;
    }();
    return stream;
}

Current::Current() {
    const Driver& driver = Driver::get();
    Gpu::check(driver.cuCtxPushCurrent(primary_context()), "opening it");
    driver.cuThreadExchangeStreamCaptureMode(&callers_mode_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
Current::~Current() {
    const Driver& driver = Driver::get();
    driver.cuThreadExchangeStreamCaptureMode(&callers_mode_);
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent(&popped);
}

}  // namespace tilewise::cuda
