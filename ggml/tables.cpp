// One accelerator that works in host memory.

#include "tables.h"

#include <algorithm>

#include "abi.h"
#include "core/threads.h"
#include "executor.h"
#include "host.h"
#include "product_policy.h"
#include "weight_buffers.h"

namespace tilewise::ggml {
namespace {

constexpr const char* kDescription = "tilewise attention and weight products";
constexpr std::array<uint8_t, 16> kGuid{'t',  'i',  'l',  'e',  'w',  'i',  's',  'e',
                                        0x5d, 0x0b, 0x91, 0x3e, 0xc4, 0x27, 0x68, 0xfa};

bool supports_op(Device* /*device*/, const Node* node) {
    return guarded(false, [&] {
        const NodeKind kind = kind_of(*node);
        if (kind == NodeKind::product) return takes_product(settings(), Op::matmul, *node);
        if (kind == NodeKind::expert_product) return takes_product(settings(), Op::expert_matmul, *node);
        return kind == NodeKind::attention ? takes_attention(*node) : kind == NodeKind::no_work;
    });
}

Executor& executor_of(Backend* backend) { return *static_cast<Executor*>(backend->context); }

Status compute(Backend* backend, Graph* split) {
    Executor& executor = executor_of(backend);
    for (const Node* node : executor.enter_split(split, kNoHint)) {
        if ((node->flags & kComputeFlag) == 0) continue;
        const Status status = executor.compute(*node);
        if (status != Status::success) return status;
    }
    return Status::success;
}

void set_threads(Backend* backend, int threads) {
    tilewise_context_set_threads(executor_of(backend).context().handle(),
                                 std::clamp(threads, 0, kMaxThreads));
}

void free_backend(Backend* backend) {
    delete &executor_of(backend);
    delete backend;
}

Device* computing_device();

Backend* start_backend(Device* /*device*/, const char* /*parameters*/) {
    return guarded<Backend*>(nullptr, [&] {
        auto executor = std::make_unique<Executor>();
        auto* backend = new Backend{};
        backend->guid = kGuid.data();
        backend->name = [](Backend*) { return kPluginName; };
        backend->free = free_backend;
        backend->compute = compute;
        backend->device = computing_device();
        backend->context = executor.release();
        return backend;
    });
}

void describe(Device* /*device*/, DeviceProperties* properties) {
    *properties = {.name = kPluginName,
                   .description = kDescription,
                   .type = DeviceType::accelerator,
                   .maps_memory = true,
                   .allows_mmap = true};
}

void* find_procedure(Registry* /*registry*/, const char* name) {
    return std::string_view(name) == "ggml_backend_set_n_threads" ? reinterpret_cast<void*>(set_threads)
                                                                  : public_procedure(name);
}

extern Device the_device;

constinit Registry the_registry{
    .api_version = 0,
    .name = [](Registry*) { return kPluginName; },
    .device_count = [](Registry*) { return size_t{1}; },
    .device = [](Registry*, size_t) { return &the_device; },
    .procedure = find_procedure,
    .context = nullptr,
};

BufferType* buffer_type(Device* device) {
    return guarded(host().cpu_buffer_type(), [&] {
        if (device != &the_device || the_registry.api_version != kApiVersions[0])
            return host().cpu_buffer_type();
        // llama.cpp's tensor parallelism takes any device with a buffer type of its own for a GPU.
        const bool needed =
            may_take_products(settings(), Op::matmul) || may_take_products(settings(), Op::expert_matmul);
        return needed ? weight_buffer_type(device) : host().cpu_buffer_type();
    });
}

constinit Device the_device{
    .name = [](Device*) { return kPluginName; },
    .description = [](Device*) { return kDescription; },
    .memory = [](Device*, size_t* free, size_t* total) { *free = *total = 0; },
    .type = [](Device*) { return DeviceType::accelerator; },
    .properties = describe,
    .start_backend = start_backend,
    .buffer_type = buffer_type,
    .host_buffer_type = {},
    .map_memory = map_weights,
    .supports_op = supports_op,
    .supports_buffer_type = [](Device*, BufferType* type) { return host().is_host_memory(type); },
    .offload_and_events = {},
    .registry = &the_registry,
    .context = nullptr,
};

// A twin with the CPU's buffer type, so that the host keeps one set of intermediate tensors for both
// backends.
Device* computing_device() {
    static Device twin = the_device;
    return &twin;
}

}  // namespace

Registry* registry(int api_version) {
    the_registry.api_version = api_version;
    return &the_registry;
}

}  // namespace tilewise::ggml
