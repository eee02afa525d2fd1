// Each adds a checked op to a stream. Attention, which has a plan, is in attention_plan.h.
#pragma once

#include "backends/vulkan/stream.h"

namespace tilewise::vulkan {

// A workgroup loops over these, and Mesa's software driver silently ends its loops after 65,535 turns.
constexpr int64_t kMaxInputs = 65'536;
constexpr int64_t kMaxNormValues = 1 << 20;
constexpr int64_t kMaxParts = 4096;

void encode(const Matmul& op, Stream& stream);
void encode(const Append& op, Stream& stream);
void encode(const Merge& op, Stream& stream);
void encode(const RowOp& op, Stream& stream);

}  // namespace tilewise::vulkan
