// The ggml that is loaded in this process. The plugin is linked to none, so that one file serves every host.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "common_abi.h"

namespace tilewise::ggml {

struct UnknownHost : std::runtime_error {
    using std::runtime_error::runtime_error;
};

std::vector<std::string> loaded_ggml_libraries();

// Throws UnknownHost if no ggml library has the symbol, or if several do.
void* host_symbol(const char* name);

template <class Signature>
Signature* host_function(const char* name) {
    return reinterpret_cast<Signature*>(host_symbol(name));
}

#define TILEWISE_HOST_FUNCTION(name, ...) \
    std::add_pointer_t<__VA_ARGS__> name = host_function<__VA_ARGS__>("ggml_" #name)

// The public functions that the plugin calls. Op and type numbers move between releases; their names do not.
struct Host {
    const char* version = host_function<const char*()>("ggml_version")();  // null in Ollama
    const char* (*op_name)(int32_t) = host_function<const char*(int32_t)>("ggml_op_name");
    const char* (*type_name)(int32_t) = host_function<const char*(int32_t)>("ggml_type_name");
    int (*node_count)(Graph*) = host_function<int(Graph*)>("ggml_graph_n_nodes");
    Node** (*nodes)(Graph*) = host_function<Node**(Graph*)>("ggml_graph_nodes");
    BufferType* (*cpu_buffer_type)() = host_function<BufferType*()>("ggml_backend_cpu_buffer_type");
    bool (*is_host_memory)(BufferType*) = host_function<bool(BufferType*)>("ggml_backend_buft_is_host");
};

// Those that find a device's own procedures.
struct DeviceApi {
    TILEWISE_HOST_FUNCTION(backend_dev_backend_reg, Registry*(Device*));
    TILEWISE_HOST_FUNCTION(backend_reg_get_proc_address, void*(Registry*, const char*));
};

// Those that only weight products need.
struct WeightsApi : DeviceApi {
    TILEWISE_HOST_FUNCTION(backend_dev_by_type, Device*(DeviceType));
    TILEWISE_HOST_FUNCTION(backend_dev_count, size_t());
    TILEWISE_HOST_FUNCTION(backend_dev_get, Device*(size_t));
    TILEWISE_HOST_FUNCTION(backend_dev_name, const char*(Device*));
    TILEWISE_HOST_FUNCTION(backend_dev_type, DeviceType(Device*));
    TILEWISE_HOST_FUNCTION(backend_dev_supports_op, bool(Device*, const Node*));
    TILEWISE_HOST_FUNCTION(backend_buft_alloc_buffer, Buffer*(BufferType*, size_t));
    TILEWISE_HOST_FUNCTION(backend_buft_get_alignment, size_t(BufferType*));
    TILEWISE_HOST_FUNCTION(backend_buffer_get_type, BufferType*(Buffer*));
    TILEWISE_HOST_FUNCTION(backend_buffer_free, void(Buffer*));
    TILEWISE_HOST_FUNCTION(backend_cpu_buffer_from_ptr, Buffer*(void*, size_t));
};

// Each throws UnknownHost until it has once succeeded.
const Host& host();
const WeightsApi& weights_api();

}  // namespace tilewise::ggml
