#include "tables.h"

#include <algorithm>
#include <atomic>
#include <tilewise/tilewise.hpp>

#include "attention_node.h"
#include "core/error.h"
#include "core/threads.h"
#include "host.h"
#include "product_node.h"
#include "product_policy.h"
#include "schedule/devices.h"
#include "usage.h"
#include "weight_buffers.h"

namespace tilewise::ggml {
namespace {

constexpr const char* kDescription = "tilewise attention and weight products";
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

const Settings& settings() {
    static const auto* const settings = new Settings(Settings::from_environment());
    return *settings;
}

// For questions, which must not wait for a backend that is computing. Never destroyed, since a host may ask
// while it exits.
tilewise_context* adviser() {
    static auto* const context = new Context;
    return context->handle();
}

enum class NodeKind { attention, product, expert_product, no_work, foreign };

NodeKind kind_of(const Node& node) {
    const std::string_view op = host().op_name(node.op);
    if (op == "FLASH_ATTN_EXT") return NodeKind::attention;
    if (op == "MUL_MAT") return NodeKind::product;
    if (op == "MUL_MAT_ID") return NodeKind::expert_product;
    const bool view = op == "NONE" || op == "VIEW" || op == "RESHAPE" || op == "PERMUTE" || op == "TRANSPOSE";
    return view ? NodeKind::no_work : NodeKind::foreign;
}

bool supports_op(Device* /*device*/, const Node* node) {
    return guarded(false, [&] {
        const NodeKind kind = kind_of(*node);
        if (kind == NodeKind::product) return takes_product(settings(), Op::matmul, *node);
        if (kind == NodeKind::expert_product) return takes_product(settings(), Op::expert_matmul, *node);
        if (kind != NodeKind::attention) return kind == NodeKind::no_work;
        const AttentionNode attention(*node);
        const char* obstacle = attention.obstacle();
        if (obstacle == nullptr && tilewise_attention_check(adviser(), attention.desc()) == TILEWISE_OK) {
            note_claimed();
            return true;
        }
        static std::atomic<bool> said{false};
        settings().log(said.exchange(true) ? LogLevel::debug : LogLevel::info,
                       text("an attention node is left to ggml: ",
                            obstacle != nullptr ? obstacle : tilewise_last_error()));
        return false;
    });
}

Context& context_of(Backend* backend) { return *static_cast<Context*>(backend->context); }

tilewise_status run_node(Context& context, NodeKind kind, const Node& node) {
    if (kind == NodeKind::attention) {
        const AttentionNode attention(node);
        if (attention.obstacle() != nullptr) throw Unsupported(attention.obstacle());
        return tilewise_attention(context.handle(), attention.desc());
    }
    if (kind != NodeKind::foreign) {
        const ProductNode product(node, kind == NodeKind::expert_product);
        if (product.suits_plugin()) return tilewise_matmul(context.handle(), &product.desc());
    }
    throw Unsupported(text("cannot compute this ", host().op_name(node.op)));
}

Status compute_node(Context& context, const Node& node) {
    const NodeKind kind = kind_of(node);
    if (kind == NodeKind::no_work || (node.flags & kComputeFlag) == 0) return Status::success;
    tilewise_status status = run_node(context, kind, node);
    // The host cannot take a node back, so if a GPU fails, the CPU does this one and all later ones.
    if (status != TILEWISE_OK && status != TILEWISE_INVALID_ARGUMENT &&
        !settings().allows(tilewise::Device::cpu)) {
        settings().log(LogLevel::warning, text(tilewise_last_error(), "; going on with the CPU"));
        context.set(TILEWISE_SETTING_DEVICES, "cpu");
        status = run_node(context, kind, node);
    }
    if (status != TILEWISE_OK) {
        settings().log(LogLevel::error, text(host().op_name(node.op), " failed: ", tilewise_last_error()));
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

Device* computing_device();

Backend* start_backend(Device* /*device*/, const char* /*parameters*/) {
    return guarded<Backend*>(nullptr, [&] {
        auto context = std::make_unique<Context>();
        auto* backend = new Backend{};
        backend->guid = kGuid.data();
        backend->name = [](Backend*) { return kPluginName; };
        backend->free = free_backend;
        backend->compute = compute;
        backend->device = computing_device();
        backend->context = context.release();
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
