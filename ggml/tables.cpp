#include "tables.h"

#include <algorithm>
#include <atomic>
#include <tilewise/tilewise.hpp>

#include "attention_node.h"
#include "core/error.h"
#include "core/threads.h"
#include "host.h"
#include "schedule/settings.h"
#include "usage.h"

namespace tilewise::ggml {
namespace {

constexpr const char* kDescription = "tilewise attention";
constexpr std::array<uint8_t, 16> kGuid{'t',  'i',  'l',  'e',  'w',  'i',  's',  'e',
                                        0x5d, 0x0b, 0x91, 0x3e, 0xc4, 0x27, 0x68, 0xfa};

// No exception may reach the host.
template <class Result, class Body>
Result guarded(Result on_failure, Body body) noexcept {
    try {
        return body();
    } catch (const std::exception& error) {
        print_message(error.what());
        return on_failure;
    }
}

void log(LogLevel level, std::string_view message) {
    static const Settings settings = Settings::from_environment();
    settings.log(level, message);
}

// For questions, which must not wait for a backend that is computing. Never destroyed, since a host may ask
// while it exits.
tilewise_context* adviser() {
    static auto* const context = new Context;
    return context->handle();
}

enum class NodeKind { attention, no_work, foreign };

NodeKind kind_of(const Node& node) {
    const std::string_view op = host().op_name(node.op);
    if (op == "FLASH_ATTN_EXT") return NodeKind::attention;
    const bool view = op == "NONE" || op == "VIEW" || op == "RESHAPE" || op == "PERMUTE" || op == "TRANSPOSE";
    return view ? NodeKind::no_work : NodeKind::foreign;
}

bool supports_op(Device* /*device*/, const Node* node) {
    return guarded(false, [&] {
        const NodeKind kind = kind_of(*node);
        if (kind != NodeKind::attention) return kind == NodeKind::no_work;
        const AttentionNode attention(*node);
        const char* obstacle = attention.obstacle();
        if (obstacle == nullptr && tilewise_attention_check(adviser(), attention.desc()) == TILEWISE_OK) {
            note_claimed();
            return true;
        }
        static std::atomic<bool> said{false};
        log(said.exchange(true) ? LogLevel::debug : LogLevel::info,
            text("an attention node is left to ggml: ",
                 obstacle != nullptr ? obstacle : tilewise_last_error()));
        return false;
    });
}

Context& context_of(Backend* backend) { return *static_cast<Context*>(backend->context); }

Status compute_node(Context& context, const Node& node) {
    const NodeKind kind = kind_of(node);
    if (kind == NodeKind::no_work || (node.flags & kComputeFlag) == 0) return Status::success;
    if (kind == NodeKind::foreign) throw Unsupported(text("cannot compute ", host().op_name(node.op)));
    const AttentionNode attention(node);
    if (attention.obstacle() != nullptr) throw Unsupported(attention.obstacle());
    const tilewise_status status = tilewise_attention(context.handle(), attention.desc());
    if (status != TILEWISE_OK) {
        log(LogLevel::error, text("attention failed: ", tilewise_last_error()));
        return status == TILEWISE_OUT_OF_MEMORY ? Status::out_of_memory : Status::failed;
    }
    note_computed();
    return Status::success;
}

Status compute(Backend* backend, Graph* graph) {
    return guarded(Status::failed, [&] {
        for (int index = 0; index < host().node_count(graph); ++index) {
            const Status status = compute_node(context_of(backend), *host().node(graph, index));
            if (status != Status::success) return status;
        }
        return Status::success;
    });
}

void set_threads(Backend* backend, int threads) {
    tilewise_context_set_threads(context_of(backend).handle(), std::clamp(threads, 0, kMaxThreads));
}

void free_backend(Backend* backend) {
    delete &context_of(backend);
    delete backend;
}

Backend* start_backend(Device* device, const char* /*parameters*/) {
    return guarded<Backend*>(nullptr, [&] {
        auto context = std::make_unique<Context>();
        auto* backend = new Backend{};
        backend->guid = kGuid.data();
        backend->name = [](Backend*) { return kPluginName; };
        backend->free = free_backend;
        backend->compute = compute;
        backend->device = device;
        backend->context = context.release();
        return backend;
    });
}

void describe(Device* /*device*/, DeviceProperties* properties) {
    *properties = {kPluginName, kDescription, 0, 0, DeviceType::accelerator, nullptr, {}, true};
}

void* find_procedure(Registry* /*registry*/, const char* name) {
    return std::string_view(name) == "ggml_backend_set_n_threads" ? reinterpret_cast<void*>(set_threads)
                                                                  : nullptr;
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

constinit Device the_device{
    .name = [](Device*) { return kPluginName; },
    .description = [](Device*) { return kDescription; },
    .memory = [](Device*, size_t* free, size_t* total) { *free = *total = 0; },
    .type = [](Device*) { return DeviceType::accelerator; },
    .properties = describe,
    .start_backend = start_backend,
    .buffer_type = [](Device*) { return host().cpu_buffer_type(); },
    .host_buffers = {},
    .supports_op = supports_op,
    .supports_buffer_type = [](Device*, BufferType* type) { return host().is_host_memory(type); },
    .offload_and_events = {},
    .registry = &the_registry,
    .context = nullptr,
};

}  // namespace

Registry* registry(int api_version) {
    the_registry.api_version = api_version;
    return &the_registry;
}

}  // namespace tilewise::ggml
