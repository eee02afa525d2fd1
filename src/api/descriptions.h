// From the public descriptions to the library's own. All of these throw InvalidArgument.
#pragma once

#include <tilewise/tilewise.h>

#include "core/attention.h"

namespace tilewise {

void set_dense_strides(tilewise_tensor* tensor);

// Checks everything but the data pointers.
Attention read_attention(const tilewise_attention_desc* desc);

}  // namespace tilewise
