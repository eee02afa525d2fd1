// ggml's own releases, whose list of back ends can be asked.

#include "common/dialect.h"

#include "common/batch_hint.h"
#include "common/engine.h"
#include "common/host.h"
#include "common/wrap.h"

namespace tilewise::ggml {
namespace llama_cpp {
namespace {

struct DeviceList {
    TILEWISE_HOST_FUNCTION(backend_dev_count, size_t());
    TILEWISE_HOST_FUNCTION(backend_dev_get, Device*(size_t));
    TILEWISE_HOST_FUNCTION(backend_dev_by_type, Device*(DeviceType));
    TILEWISE_HOST_FUNCTION(backend_dev_type, DeviceType(Device*));
    TILEWISE_HOST_FUNCTION(backend_dev_backend_reg, Registry*(Device*));
    TILEWISE_HOST_FUNCTION(backend_dev_supports_op, bool(Device*, const Node*));
    TILEWISE_HOST_FUNCTION(backend_dev_offload_op, bool(Device*, const Node*));
};

const DeviceList& devices() {
    static const DeviceList list;
    return list;
}

std::string host_name() {
    TILEWISE_HOST_FUNCTION(version, const char*());
    return text("ggml ", version() != nullptr ? version() : "without a version");
}

Registry* find_cpu() {
    Device* cpu = devices().backend_dev_by_type(DeviceType::cpu);
    if (cpu == nullptr) throw NoCpuYet();
    return devices().backend_dev_backend_reg(cpu);
}

// A drop-in may be loaded without one.
bool has_device_list() {
    static const bool has_list = host_has("ggml_backend_dev_count");
    return has_list;
}

bool has_gpu() {
    return has_device_list() && (devices().backend_dev_by_type(DeviceType::gpu) != nullptr ||
                                 devices().backend_dev_by_type(DeviceType::integrated_gpu) != nullptr);
}

bool is_wanted_elsewhere(const Node& matmul) {
    for (size_t index = 0; has_device_list() && index < devices().backend_dev_count(); ++index) {
        Device* device = devices().backend_dev_get(index);
        // An accelerator such as BLAS reads host memory, and comes before the CPU. A GPU must ask for a copy.
        const bool shares_memory = devices().backend_dev_type(device) == DeviceType::accelerator;
        if ((shares_memory ? devices().backend_dev_supports_op : devices().backend_dev_offload_op)(device,
                                                                                                   &matmul))
            return true;
    }
    return false;
}

Status compute(Backend* backend, Graph* split) {
    return compute_with_guest(backend, split, kNoHint, [&](void* original) {
        return reinterpret_cast<decltype(&compute)>(original)(backend, split);
    });
}

void* compute_hook() { return reinterpret_cast<void*>(compute); }

}  // namespace
}  // namespace llama_cpp

constinit const Dialect kLlamaCpp{llama_cpp::host_name, llama_cpp::find_cpu, llama_cpp::has_gpu,
                                  llama_cpp::is_wanted_elsewhere, llama_cpp::compute_hook};

}  // namespace tilewise::ggml
