// A back end for ggml 1.0 that passes for a GPU. It wants every product of a batch offloaded, has the CPU
// compute them, and prints how many it got.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "common/abi.h"

namespace {

using tilewise::ggml::Buffer, tilewise::ggml::DeviceType, tilewise::ggml::Graph, tilewise::ggml::Node,
    tilewise::ggml::Status, tilewise::ggml::Unused;

struct Device;

struct Registry {
    int api_version;
    const char* (*name)(Registry*);
    size_t (*device_count)(Registry*);
    Device* (*device)(Registry*, size_t index);
    Unused<2> procedure_and_context;
};

struct DeviceProperties {
    const char* name;
    const char* description;
    size_t free_memory;
    size_t total_memory;
    DeviceType type;
    const char* id;
    std::array<bool, 5> abilities;
};

struct BufferTypeTable {
    const char* (*name)(BufferTypeTable*);
    Buffer* (*allocate)(BufferTypeTable*, size_t bytes);
    Unused<1> allocate_several;
    size_t (*alignment)(BufferTypeTable*);
    Unused<3> sizes;
    bool (*is_host_memory)(BufferTypeTable*);
    Device* device;
    void* context;
};

struct Backend {
    const uint8_t* guid;
    const char* (*name)(Backend*);
    void (*free)(Backend*);
    Unused<10> copies_and_plans;
    Status (*compute)(Backend*, Graph*);
    Unused<3> events_and_optimizer;
    Device* device;
    void* context;
};

struct Device {
    const char* (*name)(Device*);
    const char* (*description)(Device*);
    void (*memory)(Device*, size_t* free, size_t* total);
    DeviceType (*type)(Device*);
    void (*properties)(Device*, DeviceProperties*);
    Backend* (*start_backend)(Device*, const char* parameters);
    BufferTypeTable* (*buffer_type)(Device*);
    Unused<2> host_memory;
    bool (*supports_op)(Device*, const Node*);
    bool (*supports_buffer_type)(Device*, BufferTypeTable*);
    Unused<4> offload_and_events;
    Registry* registry;
    void* context;
};

template <class Result, class... Arguments>
Result call(const char* name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name))(arguments...);
}

BufferTypeTable* cpu_type() { return call<BufferTypeTable*>("ggml_backend_cpu_buffer_type"); }
bool is_product(const Node* node) {
    return call<const char*>("ggml_op_name", node->op) == std::string_view("MUL_MAT");
}
bool wants(Device* /*device*/, const Node* node) { return is_product(node) && node->lengths[1] >= 8; }

int products = 0;

Status compute(Backend* backend, Graph* graph) {
    for (int index = 0; index < call<int>("ggml_graph_n_nodes", graph); ++index)
        products += is_product(call<Node*>("ggml_graph_node", graph, index)) ? 1 : 0;
    return call<Status>("ggml_backend_graph_compute", backend->context, graph);
}

Backend* start(Device* device, const char* /*parameters*/) {
    static constexpr std::array<uint8_t, 16> kGuid{1};
    return new Backend{.guid = kGuid.data(),
                       .name = [](Backend*) { return "mock"; },
                       .free = [](Backend* backend) { delete backend; },
                       .compute = compute,
                       .device = device,
                       .context = call<Backend*>("ggml_backend_init_by_type", DeviceType::cpu, nullptr)};
}

// A CPU buffer, relabelled, so that the host copies weights into it.
Buffer* allocate(BufferTypeTable* type, size_t bytes) {
    auto* buffer = call<Buffer*>("ggml_backend_buft_alloc_buffer", cpu_type(), bytes);
    auto** field = reinterpret_cast<BufferTypeTable**>(buffer);
    while (*field != cpu_type()) ++field;
    *field = type;
    return buffer;
}

extern Device gpu;

BufferTypeTable memory{.name = [](BufferTypeTable*) { return "mock"; },
                       .allocate = allocate,
                       .alignment = [](BufferTypeTable*) { return size_t{32}; },
                       .is_host_memory = [](BufferTypeTable*) { return true; },
                       .device = &gpu};

Registry registry{.api_version = 3,
                  .name = [](Registry*) { return "mock"; },
                  .device_count = [](Registry*) { return size_t{1}; },
                  .device = [](Registry*, size_t) { return &gpu; }};

Device gpu{.name = [](Device*) { return "mock"; },
           .description = [](Device*) { return "mock"; },
           .memory = [](Device*, size_t* free, size_t* total) { *free = *total = size_t{1} << 33; },
           .type = [](Device*) { return DeviceType::gpu; },
           .properties =
               [](Device*, DeviceProperties* properties) {
                   *properties = {"mock", "mock", 0, 0, DeviceType::gpu};
               },
           .start_backend = start,
           .buffer_type = [](Device*) { return &memory; },
           .supports_op = wants,
           .supports_buffer_type = [](Device*, BufferTypeTable* type) { return type == &memory; },
           .offload_and_events = {reinterpret_cast<void*>(wants)},
           .registry = &registry};

}  // namespace

extern "C" [[gnu::visibility("default")]] void* ggml_backend_init() {
    std::atexit([] { std::fprintf(stderr, "the mock GPU ran %d products\n", products); });
    return &registry;
}
