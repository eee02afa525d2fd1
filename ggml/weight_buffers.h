// ggml's CPU backend repacks some weights as they load, into a layout that only it can read. A host offers
// each weight to an accelerator's own buffer type first, so the plugin has one. Its buffers are ordinary CPU
// ones, and so a mapped file stays mapped.
#pragma once

#include "common_abi.h"

namespace tilewise::ggml {

BufferType* weight_buffer_type(Device* device);
Buffer* map_weights(Device* device, void* data, size_t bytes, size_t largest_tensor);

// Whether the host is asking where to load the product's weights, rather than who should run it.
bool is_being_loaded(const Node& product);

// The CPU backend's buffer type that would repack the product's weights, or null.
BufferType* repacker_of(const Node& product);

}  // namespace tilewise::ggml
