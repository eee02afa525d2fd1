// From the public descriptions to the library's own. All of these throw InvalidArgument.
#pragma once

#include <tilewise/tilewise.h>

#include "core/ops/operation.h"

namespace tilewise {

void set_dense_strides(tilewise_tensor* tensor);

// Leaves check_memory to the caller.
Attention read_attention(const tilewise_attention_desc* desc);

Attention read_whole_attention(const tilewise_attention_desc* desc);  // also checks its memory
Append read_append(const tilewise_append_desc* desc);
Merge read_merge(const tilewise_merge_desc* desc);
Matmul read_matmul(const tilewise_matmul_desc* desc);
RowOp read_rms_norm(const tilewise_rms_norm_desc* desc);
RowOp read_add(const tilewise_add_desc* desc);
RowOp read_gate(const tilewise_gate_desc* desc);

// Row-major, from its type and shape alone.
Tensor read_temporary(const tilewise_tensor* tensor);

}  // namespace tilewise
