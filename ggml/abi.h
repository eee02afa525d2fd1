// The tables of ggml's own releases.
#pragma once

#include "common_abi.h"

namespace tilewise::ggml {

// Version 3 changed only the tables of buffers, so the plugin has no buffer type of its own there.
inline constexpr std::array kApiVersions{2, 3};

constexpr int32_t kComputeFlag = 16;  // clear on the nodes of a branch that is not taken

struct DeviceProperties {
    const char* name;
    const char* description;
    size_t free_memory;
    size_t total_memory;
    DeviceType type;
    const char* id;
    bool is_asynchronous;
    bool has_host_buffers;
    bool maps_memory;
    bool has_events;
    bool allows_mmap;  // padding in older hosts
};

struct BufferType {
    const char* (*name)(BufferType*);
    Buffer* (*allocate)(BufferType*, size_t bytes);
    size_t (*alignment)(BufferType*);
    Unused<2> sizes;
    bool (*is_host_memory)(BufferType*);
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
    BufferType* (*buffer_type)(Device*);
    Unused<1> host_buffer_type;
    Buffer* (*map_memory)(Device*, void* data, size_t bytes, size_t largest_tensor);
    bool (*supports_op)(Device*, const Node*);
    bool (*supports_buffer_type)(Device*, BufferType*);
    Unused<4> offload_and_events;
    Registry* registry;
    void* context;
};

}  // namespace tilewise::ggml
