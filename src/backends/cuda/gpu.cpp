#include "backends/cuda/gpu.h"

#include <array>
#include <atomic>
#include <variant>

#include "core/error.h"

namespace tilewise::cuda {
namespace {

constexpr int kLeastCapability = 80;

std::atomic<bool> lost{false};

std::string error_name(CUresult result) {
    const char* name = nullptr;
    Driver::get().cuGetErrorName(result, &name);
    return name != nullptr ? name : text("error ", int{result});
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
    if (gpu.capability < kLeastCapability)
        throw Unsupported(text(gpu.description, " is older than sm_", kLeastCapability));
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
    // A kernel's fault ends the context, and a forked process never had it.
    const bool is_lasting = (result >= CUDA_ERROR_ILLEGAL_ADDRESS && result <= CUDA_ERROR_LAUNCH_FAILED &&
                             result != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) ||
                            result == CUDA_ERROR_ECC_UNCORRECTABLE || result == CUDA_ERROR_NOT_INITIALIZED ||
                            result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_UNKNOWN;
    if (!is_lasting) throw DeviceFailure(text("cuda: ", what));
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

Current::~Current() {
    const Driver& driver = Driver::get();
    driver.cuThreadExchangeStreamCaptureMode(&callers_mode_);
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent(&popped);
}

}  // namespace tilewise::cuda
