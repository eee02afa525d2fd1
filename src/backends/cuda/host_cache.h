// Uploads what is visible of a cache in host memory, as a paged cache whose pages are the blocks of keys.
#pragma once

#include "backends/cuda/marking.h"

namespace tilewise::cuda {

// Sets the job's k, v and keys. `shown` is null unless a mask was marked.
void upload_visible_keys(const Attention& op, const ShownKeys* shown, Queue& queue, jobs::Attention& job);

}  // namespace tilewise::cuda
