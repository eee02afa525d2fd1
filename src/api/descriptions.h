// From the public descriptions to the library's own. All of these throw InvalidArgument.
#pragma once

#include <tilewise/tilewise.h>

#include "core/append.h"
#include "core/attention.h"
#include "core/matmul.h"
#include "core/merge.h"

namespace tilewise {

void set_dense_strides(tilewise_tensor* tensor);

// Leaves check_memory to the caller.
Attention read_attention(const tilewise_attention_desc* desc);

Append read_append(const tilewise_append_desc* desc);
Merge read_merge(const tilewise_merge_desc* desc);
Matmul read_matmul(const tilewise_matmul_desc* desc);

}  // namespace tilewise
