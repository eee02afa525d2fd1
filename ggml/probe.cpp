#include "probe.h"

#include <dlfcn.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "child_process.h"
#include "core/error.h"
#include "core/half.h"
#include "host.h"
#include "launch.h"
#include "schedule/settings.h"
#include "tables.h"
#include "usage.h"

namespace tilewise::ggml {
namespace {

constexpr std::chrono::seconds kTimeLimit{20};
constexpr std::string_view kPassed = "passed ";

int version_on_trial = 0;

struct Pool;
struct Scheduler;
struct PoolOptions {
    size_t bytes;
    void* memory;
    bool describe_only;
};

#define TILEWISE_HOST_FUNCTION(name, ...) \
    std::add_pointer_t<__VA_ARGS__> name = host_function<__VA_ARGS__>("ggml_" #name)

// Public functions only, so that the host's own code walks the plugin's tables.
struct PublicApi {
    TILEWISE_HOST_FUNCTION(log_set, void(void*, void*));
    TILEWISE_HOST_FUNCTION(backend_load, Registry*(const char*));
    TILEWISE_HOST_FUNCTION(backend_load_all, void());
    TILEWISE_HOST_FUNCTION(backend_reg_dev_get, Device*(Registry*, size_t));
    TILEWISE_HOST_FUNCTION(backend_reg_get_proc_address, void*(Registry*, const char*));
    TILEWISE_HOST_FUNCTION(backend_dev_by_type, Device*(DeviceType));
    TILEWISE_HOST_FUNCTION(backend_dev_backend_reg, Registry*(Device*));
    TILEWISE_HOST_FUNCTION(backend_dev_get_props, void(Device*, DeviceProperties*));
    TILEWISE_HOST_FUNCTION(backend_dev_init, Backend*(Device*, const char*));
    TILEWISE_HOST_FUNCTION(backend_get_device, Device*(Backend*));
    TILEWISE_HOST_FUNCTION(backend_free, void(Backend*));
    TILEWISE_HOST_FUNCTION(backend_alloc_ctx_tensors, void*(Pool*, Backend*));
    TILEWISE_HOST_FUNCTION(backend_tensor_set, void(Node*, const void*, size_t, size_t));
    TILEWISE_HOST_FUNCTION(backend_tensor_get, void(const Node*, void*, size_t, size_t));
    TILEWISE_HOST_FUNCTION(backend_graph_compute, Status(Backend*, Graph*));
    TILEWISE_HOST_FUNCTION(backend_sched_new, Scheduler*(Backend**, BufferType**, int, size_t, bool, bool));
    TILEWISE_HOST_FUNCTION(backend_sched_graph_compute, Status(Scheduler*, Graph*));
    TILEWISE_HOST_FUNCTION(init, Pool*(PoolOptions));
    TILEWISE_HOST_FUNCTION(new_tensor_4d, Node*(Pool*, int32_t, int64_t, int64_t, int64_t, int64_t));
    TILEWISE_HOST_FUNCTION(nelements, int64_t(const Node*));
    TILEWISE_HOST_FUNCTION(flash_attn_ext, Node*(Pool*, Node*, Node*, Node*, Node*, float, float, float));
    TILEWISE_HOST_FUNCTION(flash_attn_ext_add_sinks, void(Node*, Node*));
    TILEWISE_HOST_FUNCTION(new_graph, Graph*(Pool*));
    TILEWISE_HOST_FUNCTION(build_forward_expand, void(Graph*, Node*));
};

void require(bool condition, const char* complaint) {
    if (!condition) throw UnknownHost(complaint);
}

// Runs in the child, and so frees nothing.
class Trial {
public:
    explicit Trial(const PublicApi& api) : api_(api) {}

    void run() {
        api_.log_set(nullptr, nullptr);  // the host's logger may wait for a thread that was not copied
        Device* device = load_plugin();
        Backend* ours = start(device);
        require(api_.backend_get_device(ours) == device, "its backend table differs");
        if (api_.backend_dev_by_type(DeviceType::cpu) == nullptr) api_.backend_load_all();
        Device* cpu = api_.backend_dev_by_type(DeviceType::cpu);
        require(cpu != nullptr, "it has no CPU backend");
        compare(ours, start(cpu));
        api_.backend_free(ours);
    }

private:
    Device* load_plugin() const {
        Dl_info self{};
        dladdr(&version_on_trial, &self);
        Registry* loaded = nullptr;
        for (const int version : kApiVersions) {
            version_on_trial = version;
            loaded = api_.backend_load(self.dli_fname);
            if (loaded != nullptr) break;
        }
        require(loaded != nullptr, "its backend interface has an unknown version");
        Device* device = api_.backend_reg_dev_get(loaded, 0);
        require(api_.backend_dev_backend_reg(device) == loaded, "its device table differs");
        std::array<DeviceProperties, 8> properties{};  // room for a host whose struct has grown
        api_.backend_dev_get_props(device, properties.data());
        require(properties[0].name == std::string_view(kPluginName), "its device table differs");
        return device;
    }

    // On one thread, since the child has no others.
    Backend* start(Device* device) const {
        Backend* backend = api_.backend_dev_init(device, nullptr);
        require(backend != nullptr, "a backend did not start");
        void* set_threads = api_.backend_reg_get_proc_address(api_.backend_dev_backend_reg(device),
                                                              "ggml_backend_set_n_threads");
        require(set_threads != nullptr, "a backend has no thread count");
        reinterpret_cast<void (*)(Backend*, int)>(set_threads)(backend, 1);
        return backend;
    }

    template <class Value, class Generate>
    void fill(Node* node, Generate generate) const {
        std::vector<Value> values(api_.nelements(node));
        for (size_t i = 0; i < values.size(); ++i) values[i] = generate(static_cast<float>(i));
        api_.backend_tensor_set(node, values.data(), 0, values.size() * sizeof(Value));
    }

    std::vector<float> read(const Node* node) const {
        std::vector<float> values(api_.nelements(node));
        api_.backend_tensor_get(node, values.data(), 0, values.size() * sizeof(float));
        return values;
    }

    // Every source and parameter is in play, so a change in the meaning of any shows as a difference.
    void compare(Backend* ours, Backend* cpu) const {
        constexpr int32_t kF32 = 0;
        constexpr int32_t kF16 = 1;
        constexpr size_t kGraphSize = 2048;
        Pool* pool = api_.init({size_t{1} << 20, nullptr, true});
        Node* q = api_.new_tensor_4d(pool, kF32, 64, 3, 6, 2);
        Node* k = api_.new_tensor_4d(pool, kF32, 64, 40, 2, 2);
        Node* v = api_.new_tensor_4d(pool, kF32, 32, 40, 2, 2);
        Node* mask = api_.new_tensor_4d(pool, kF16, 40, 3, 1, 2);
        Node* sinks = api_.new_tensor_4d(pool, kF32, 6, 1, 1, 1);
        Node* out = api_.flash_attn_ext(pool, q, k, v, mask, 0.3F, 4.0F, 2.0F);
        api_.flash_attn_ext_add_sinks(out, sinks);
        Graph* graph = api_.new_graph(pool);
        api_.build_forward_expand(graph, out);
        require(api_.backend_alloc_ctx_tensors(pool, cpu) != nullptr, "it could not allocate");

        const auto noise = [](float i) { return 2 * std::sin(0.01F * i * i + i); };
        for (Node* node : {q, k, v, sinks}) fill<float>(node, noise);
        fill<uint16_t>(mask, [&](float i) { return float_to_f16(noise(i) > 1 ? -INFINITY : noise(i)); });
        require(api_.backend_graph_compute(cpu, graph) == Status::success, "its CPU backend failed");
        const std::vector<float> expected = read(out);

        fill<float>(out, [](float) { return NAN; });
        std::array backends{ours, cpu};
        Scheduler* scheduler = api_.backend_sched_new(backends.data(), nullptr, 2, kGraphSize, false, true);
        require(api_.backend_sched_graph_compute(scheduler, graph) == Status::success && has_computed(),
                "its scheduler did not run the plugin");
        const auto close = [](float a, float b) { return std::abs(a - b) < 1e-2F; };
        require(std::equal(expected.begin(), expected.end(), read(out).begin(), close),
                "its attention differs");
    }

    const PublicApi& api_;
};

std::string try_plugin(const PublicApi& api) {
    for (const char* variable : kSettingVariables) unsetenv(variable);
    unsetenv(LAUNCH_USE_MARK_VARIABLE);
    setenv("GGML_NO_BACKTRACE", "1", 1);
    try {
        Trial(api).run();
        return text(kPassed, version_on_trial);
    } catch (const UnknownHost& error) {
        return error.what();
    }
}

}  // namespace

ProbeResult probe_host() {
    using Outcome = ProbeResult::Outcome;
    std::optional<PublicApi> api;
    try {
        api.emplace();
    } catch (const UnknownHost& error) {
        return {Outcome::not_run, 0, error.what()};
    }
    const std::optional<std::string> answer =
        run_in_child([&](int output) { dprintf(output, "%s", try_plugin(*api).c_str()); }, kTimeLimit);
    if (!answer) return {Outcome::not_run, 0, "no child process could be started"};
    if (answer->starts_with(kPassed)) return {Outcome::passed, std::stoi(answer->substr(kPassed.size())), {}};
    return {Outcome::failed, 0, answer->empty() ? "it crashed or hung" : *answer};
}

int api_version_on_trial() { return version_on_trial; }

}  // namespace tilewise::ggml
