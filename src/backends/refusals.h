// Reasons that every GPU has for leaving an op to another device.
#pragma once

#include "core/operation.h"

namespace tilewise {

// Kernels read a value, an index or a quantized block's scale in one piece.
bool is_aligned(const Tensor& tensor);
std::optional<std::string> why_not_aligned(OpRef op);

}  // namespace tilewise
