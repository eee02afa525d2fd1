// The largest sizes that are taken, which docs/limits.md lists. A broadcast tensor can claim any size without
// the memory for it, so these keep the checks' loops short and the planner's sums within 64 bits.
#pragma once

#include <cstdint>

namespace tilewise {

constexpr int64_t kMaxLength = INT32_MAX;  // of an axis or a sequence
constexpr int64_t kMaxHeadSize = 4096;
constexpr int64_t kMaxHeads = 65'536;

// In one call.
constexpr int64_t kMaxSequences = int64_t{1} << 24;
constexpr int64_t kMaxTokens = int64_t{1} << 28;
constexpr int64_t kMaxRows = int64_t{1} << 32;  // tokens times heads
constexpr int64_t kMaxMergedParts = 65'536;

constexpr int64_t kMaxGraphOps = 65'536;  // and as many temporaries
constexpr int64_t kLargestBuffer = int64_t{1} << 48;
constexpr int kMaxThreads = 1024;

}  // namespace tilewise
