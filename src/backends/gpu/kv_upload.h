// Uploads what is visible of a KV cache in host memory.
#pragma once

#include "backends/gpu/encoder.h"

namespace tilewise::gpu {

// Gives the op a cache on the device: ragged, or with a page for each visible block, whichever is smaller.
// `shown` is null unless a mask was marked.
void upload_visible_keys(Attention& op, const ShownKeys* shown, Encoder& encoder);

}  // namespace tilewise::gpu
