// The memory layout of what a ggml host and a backend hand each other. ggml does not install the header that
// holds its function tables, so the plugin declares the layout itself, and the probe checks it against the
// host. Entries that the plugin leaves null are only counted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilewise::ggml {

// Version 3 changed only the tables of buffers, so the plugin has no buffer type of its own there.
inline constexpr std::array kApiVersions{2, 3};

enum class Status : int { out_of_memory = -2, failed = -1, success = 0 };
enum class DeviceType : int { cpu = 0, gpu = 1, integrated_gpu = 2, accelerator = 3 };

struct Buffer;
struct BufferType;
struct Graph;
struct Backend;
struct Device;
struct Registry;

constexpr int32_t kComputeFlag = 16;  // clear on the nodes of a branch that is not taken

struct Node {
    int32_t type;
    Buffer* buffer;
    std::array<int64_t, 4> lengths;  // innermost first
    std::array<size_t, 4> strides;
    int32_t op;
    std::array<int32_t, 16> parameters;
    int32_t flags;
    std::array<Node*, 10> sources;
    Node* viewed;
    size_t view_offset;
    void* data;
};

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

template <size_t Count>
using Unused = std::array<void*, Count>;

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

struct Registry {
    int api_version;
    const char* (*name)(Registry*);
    size_t (*device_count)(Registry*);
    Device* (*device)(Registry*, size_t index);
    void* (*procedure)(Registry*, const char* name);
    void* context;
};

}  // namespace tilewise::ggml
