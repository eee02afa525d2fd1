// The ggml that is loaded in this process. The plugin is linked to none, so that one file serves every host.
#pragma once

#include <stdexcept>
#include <string>

#include "abi.h"

namespace tilewise::ggml {

struct UnknownHost : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws UnknownHost if no ggml library has the symbol, or if several do.
void* host_symbol(const char* name);

template <class Signature>
Signature* host_function(const char* name) {
    return reinterpret_cast<Signature*>(host_symbol(name));
}

// The public functions that the plugin calls. Op and type numbers move between releases; their names do not.
struct Host {
    std::string version = host_function<const char*()>("ggml_version")();
    const char* (*op_name)(int32_t) = host_function<const char*(int32_t)>("ggml_op_name");
    const char* (*type_name)(int32_t) = host_function<const char*(int32_t)>("ggml_type_name");
    int (*node_count)(Graph*) = host_function<int(Graph*)>("ggml_graph_n_nodes");
    Node* (*node)(Graph*, int) = host_function<Node*(Graph*, int)>("ggml_graph_node");
    BufferType* (*cpu_buffer_type)() = host_function<BufferType*()>("ggml_backend_cpu_buffer_type");
    bool (*is_host_memory)(BufferType*) = host_function<bool(BufferType*)>("ggml_backend_buft_is_host");
};

// Throws UnknownHost until it has once succeeded.
const Host& host();

}  // namespace tilewise::ggml
