// The memory layout of what every ggml host and a backend hand each other. ggml does not install the header
// that holds its function tables, so the plugin declares the layout itself, and the probe checks it against
// the host. Entries that the plugin does not use are only counted. The tables that differ between hosts are
// in abi.h and ollama/abi.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilewise::ggml {

enum class Status : int { out_of_memory = -2, failed = -1, success = 0 };
enum class DeviceType : int { cpu = 0, gpu = 1, integrated_gpu = 2, accelerator = 3 };

struct Buffer;
struct BufferType;
struct Graph;
struct Backend;  // NOLINT(bugprone-forward-declaration-namespace): ggml's, not the engine's
struct Device;
struct DeviceProperties;
struct Registry;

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

template <size_t Count>
using Unused = std::array<void*, Count>;

struct Registry {
    int api_version;
    const char* (*name)(Registry*);
    size_t (*device_count)(Registry*);
    Device* (*device)(Registry*, size_t index);
    void* (*procedure)(Registry*, const char* name);
    void* context;
};

}  // namespace tilewise::ggml
