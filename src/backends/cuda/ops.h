// Each adds a checked op to a queue. Attention is in attention.h.
#pragma once

#include "backends/cuda/views.h"

namespace tilewise::cuda {

void encode(const Append& op, Queue& queue);
void encode(const Matmul& op, Queue& queue);
void encode(const Merge& op, Queue& queue);
void encode(const RowOp& op, Queue& queue);

}  // namespace tilewise::cuda
