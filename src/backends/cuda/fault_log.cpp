#include "backends/cuda/fault_log.h"

#include <atomic>

#include "core/error.h"

namespace tilewise::cuda {
namespace {

// In the order of Fault.
constexpr std::array kFaultMessages{"",
                                    "offsets: they go down, or out of their tensor",
                                    "lengths: one is negative, or more than its sequence has room for",
                                    "left_padding: one is negative, or more than its sequence's length",
                                    "rows: one is not a row of the cache or of its page table",
                                    "page_table: an entry in use is not a page of the cache",
                                    "first_positions: one is more than 2^31 - 1 from a key",
                                    "mask: it does not reach to the longest sequence",
                                    "slot_mapping: an entry is neither -1 nor a slot of the cache",
                                    "rotary_positions: a token stands outside the rotary tables",
                                    "experts: an entry is not one of the experts"};

// The word's bytes, from the lowest: the Fault, the kind of op, these flags, and the number.
constexpr int kKindShift = 8;
constexpr uint64_t kInCapture = 1U << 16;
constexpr uint64_t kInRun = 1U << 17;
constexpr int kNumberShift = 24;

}  // namespace

FaultLog::FaultLog() : memory_(std::make_shared<Memory>(pinned_memory(sizeof(uint64_t)))) { *word() = 0; }

jobs::FaultSink FaultLog::sink_for(OpRef op, std::optional<size_t> place_in_run, bool is_captured) {
    const auto kind = static_cast<size_t>(name_of(op).op);
    if (!place_in_run && has_device_indices(op)) ++calls_[kind];
    const uint64_t number = place_in_run.value_or(calls_[kind]);
    return {word(), number << kNumberShift | (place_in_run ? kInRun : 0) | (is_captured ? kInCapture : 0) |
                        kind << kKindShift};
}

void FaultLog::require_none() const {
    const std::atomic_ref reported(*word());
    if (reported.load(std::memory_order_relaxed) == 0) return;
    const uint64_t found = reported.exchange(0);
    const auto kind = static_cast<uint8_t>(found >> kKindShift);
    const uint64_t number = found >> kNumberShift;
    const std::string call = (found & kInRun) != 0 ? text("the ", kOpNames.at(kind), " that is op ", number,
                                                          " of a graph's run on the GPU")
                                                   : text(kOpNames.at(kind), " call ", number, " of the ",
                                                          calls_.at(kind), " with indices on the GPU");
    reject(kFaultMessages.at(static_cast<uint8_t>(found)), " (the GPU found this in ",
           (found & kInCapture) != 0 ? "a replay of " : "", call,
           ", which had already returned, and whose results are not valid)");
}

}  // namespace tilewise::cuda
