#include "backends/cuda/workspace.h"

#include <atomic>
#include <utility>

#include "core/error.h"

namespace tilewise::cuda {
namespace {

constexpr int64_t kLeastBytes = 4096;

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

}  // namespace

Workspace::Workspace() : fault_(pinned_memory(sizeof(Fault))) { *fault() = Fault::none; }

Workspace::~Workspace() {
    if (!is_captured_) return;
    // NOLINTBEGIN(bugprone-unused-return-value)
    for (Memory* memory : {&scratch_.memory, &tickets_.memory, &fault_}) memory->release();
    for (Memory& memory : outgrown_) memory.release();
    // NOLINTEND(bugprone-unused-return-value)
}

// Earlier launches may still use the old memory. Doubling keeps all of that smaller than the new.
bool Workspace::grow(Growing& growing, int64_t bytes) {
    if (bytes <= growing.size) return false;
    const int64_t size = std::max({bytes, 2 * growing.size, kLeastBytes});
    Memory larger = device_memory(size);
    outgrown_.push_back(std::exchange(growing.memory, std::move(larger)));
    growing.size = size;
    return true;
}

std::byte* Workspace::scratch(int64_t bytes) {
    grow(scratch_, bytes);
    return scratch_.memory.get();
}

uint32_t* Workspace::tickets(int64_t count) {
    if (grow(tickets_, count * 4)) {
        const Driver& driver = Driver::get();
        const int64_t size = std::exchange(tickets_.size, 0);  // until they are cleared
        Gpu::check(driver.cuMemsetD8Async(address_of(tickets_.memory.get()), 0, size, Gpu::own_stream()),
                   "clearing memory");
        Gpu::check(driver.cuStreamSynchronize(Gpu::own_stream()), "clearing memory");
        tickets_.size = size;
    }
    return reinterpret_cast<uint32_t*>(tickets_.memory.get());
}

void Workspace::require_no_fault() const {
    const std::atomic_ref reported(*fault());
    if (reported.load(std::memory_order_relaxed) == Fault::none) return;
    reject(kFaultMessages.at(static_cast<size_t>(reported.exchange(Fault::none))),
           " (the GPU found this in a call that had already returned, whose results are not valid)");
}

void Workspace::free_outgrown() {
    if (!is_captured_) outgrown_.clear();
}

}  // namespace tilewise::cuda
