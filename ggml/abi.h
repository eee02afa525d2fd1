// The memory layout of what a ggml host and a backend hand each other. ggml does not install the header that
// holds its function tables, so the plugin declares the layout itself, and the probe checks it against the
// host. Entries that the plugin leaves null are only counted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilewise::ggml {

// Version 3 changed only the tables of buffers, of which the plugin has none.
inline constexpr std::array kApiVersions{2, 3};

enum class Status : int { out_of_memory = -2, failed = -1, success = 0 };
enum class DeviceType : int { cpu = 0, accelerator = 3 };

struct BufferType;
struct Graph;
struct Backend;
struct Device;
struct Registry;

constexpr int32_t kComputeFlag = 16;  // clear on the nodes of a branch that is not taken

struct Node {
    int32_t type;
    void* buffer;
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
    std::array<bool, 4> capabilities;
    bool allows_mmap;  // padding in older hosts
};

template <size_t Count>
using Unused = std::array<void*, Count>;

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
    Unused<2> host_buffers;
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
