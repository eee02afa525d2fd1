#include "backends/cuda/workspace.h"

#include <utility>

namespace tilewise::cuda {
namespace {

constexpr int64_t kMinBytes = 4096;

}  // namespace

// Earlier launches may still use the old memory. Doubling keeps all of that smaller than the new.
bool Workspace::grow(Growing& growing, int64_t bytes) {
    if (bytes <= growing.size) return false;
    const int64_t size = std::max({bytes, 2 * growing.size, kMinBytes});
    Memory larger = device_memory(size);
    outgrown_.push_back(std::exchange(growing.memory, std::move(larger)));
    growing.size = size;
    return true;
}

std::byte* Workspace::scratch(int64_t bytes) {
    grow(scratch_, bytes);
    needed_scratch_ = std::max(needed_scratch_, bytes);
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

void Workspace::free_outgrown(CUstream stream) {
    for (Memory& memory : outgrown_) free_after(stream, std::move(memory));
    outgrown_.clear();
}

void Workspace::trim(CUstream stream) {
    if (is_captured_) return;
    free_outgrown(stream);
    if (surplus_.has_lasted(scratch_.size, std::exchange(needed_scratch_, 0)))
        free_after(stream, std::exchange(scratch_, {}).memory);
}

void Workspace::free_all(CUstream stream) {
    free_outgrown(stream);
    for (Growing* growing : {&scratch_, &tickets_}) free_after(stream, std::exchange(*growing, {}).memory);
    // Not after this stream alone, since another may still use a buffer.
    kept_.clear();
}

}  // namespace tilewise::cuda
