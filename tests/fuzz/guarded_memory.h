// Blocks that end or start at a page that faults. AddressSanitizer watches the other end.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tilewise::fuzz {

// Only one may exist at a time, since the pages are mapped once.
class GuardedMemory {
public:
    static constexpr size_t kLargestBlock = 1 << 20;

    GuardedMemory() = default;
    GuardedMemory(const GuardedMemory&) = delete;
    GuardedMemory& operator=(const GuardedMemory&) = delete;
    ~GuardedMemory();

    std::span<std::byte> take(size_t bytes, bool ends_at_guard);

private:
    std::vector<std::span<std::byte>> blocks_;
};

}  // namespace tilewise::fuzz
