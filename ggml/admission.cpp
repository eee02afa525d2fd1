#include "admission.h"

#include <dlfcn.h>

#include <sstream>

#include "abi.h"
#include "core/error.h"
#include "probe.h"
#include "tables.h"

namespace tilewise::ggml {
namespace {

using Version = std::pair<int, int>;
constexpr Version kOldestKnown{0, 12};
constexpr Version kNewestKnown{0, 21};

Device* load_plugin(const TrialApi& api) {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(load_plugin), &self);
    Registry* loaded = nullptr;
    for (const int version : kApiVersions) {
        put_on_trial(version);
        loaded = host_function<Registry*(const char*)>("ggml_backend_load")(self.dli_fname);
        if (loaded != nullptr) break;
    }
    require(loaded != nullptr, "its backend interface has an unknown version");
    Device* device = api.backend_reg_dev_get(loaded, 0);
    require(api.backend_dev_backend_reg(device) == loaded, "its device table differs");
    std::array<DeviceProperties, 8> properties{};  // room for a host whose struct has grown
    api.backend_dev_get_props(device, properties.data());
    require(properties[0].name == std::string_view(kPluginName), "its device table differs");
    return device;
}

void check_buffer_type(Device* device) {
    BufferType* type = host_function<BufferType*(Device*)>("ggml_backend_dev_buffer_type")(device);
    if (type == host().cpu_buffer_type()) return;
    require(host_function<Device*(BufferType*)>("ggml_backend_buft_get_device")(type) == device &&
                host().is_host_memory(type),
            "its table of buffer types differs");
}

void try_host(const TrialApi& api) {
    Device* device = load_plugin(api);
    Backend* ours = api.start_on_one_thread(device);
    require(api.backend_dev_backend_reg(api.backend_get_device(ours)) == api.backend_dev_backend_reg(device),
            "its backend table differs");
    const auto device_by_type = host_function<Device*(DeviceType)>("ggml_backend_dev_by_type");
    if (device_by_type(DeviceType::cpu) == nullptr) host_function<void()>("ggml_backend_load_all")();
    Device* cpu = device_by_type(DeviceType::cpu);
    require(cpu != nullptr, "it has no CPU backend");
    check_buffer_type(device);
    compare_attention(api, ours, api.start_on_one_thread(cpu));
}

}  // namespace

Admission admit_host() {
    if (host().version == nullptr)
        throw UnknownHost("its ggml has no version; Ollama needs libggml-tilewise-ollama.so");
    const std::string name = host().version;
    Version version;
    char dot = 0;
    std::istringstream(name) >> version.first >> dot >> version.second;
    if (version < kOldestKnown) {
        throw UnknownHost(
            text("its ggml ", name, " is older than 0.12, and has a layout that tilewise does not know"));
    }
    // Known versions are probed too, because a fork of ggml may change the tables and keep the number.
    const ProbeResult probe = probe_host(try_host);
    if (probe.outcome == ProbeResult::Outcome::passed) return {probe.api_version, "ggml " + name};
    if (probe.outcome == ProbeResult::Outcome::not_run && version <= kNewestKnown)
        return {kApiVersions[0], "ggml " + name};
    throw UnknownHost(text("its ggml ", name, " did not pass the compatibility probe: ", probe.reason));
}

}  // namespace tilewise::ggml
