#pragma once

#include "samples/owned_tensor.h"

namespace tilewise {

// Sets each scale of a quantized block to share(), from -1 to 1, of the largest that suits unit-scale
// weights.
void set_scales(Format format, std::byte* block, const std::function<float()>& share);

// Of about unit scale. A quantized format gets random bytes with sane scales, so every code and factor
// occurs.
Tensor random_weights(TensorStore& store, Format format, const std::vector<int64_t>& shape, uint32_t seed);

}  // namespace tilewise
