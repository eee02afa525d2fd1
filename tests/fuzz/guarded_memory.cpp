#include "guarded_memory.h"

#include <sanitizer/asan_interface.h>

#include "require.h"
#include "support/pages.h"

namespace tilewise::fuzz {
namespace {

constexpr int64_t kMaxBlocks = 64;

// Of kLargestBlock bytes, between two pages that fault.
std::byte* room_for_block(int64_t index) {
    const int64_t open = static_cast<int64_t>(GuardedMemory::kLargestBlock) / test::Pages::size();
    static const test::Pages pages(kMaxBlocks * (open + 1) + 1);
    static int64_t opened = 0;
    const int64_t first = index * (open + 1) + 1;
    if (index == opened) {
        require(opened++ < kMaxBlocks, "a call needs few blocks");
        pages.allow(first, open);
        ASAN_POISON_MEMORY_REGION(pages.page(first), GuardedMemory::kLargestBlock);
    }
    return pages.page(first);
}

}  // namespace

GuardedMemory::~GuardedMemory() {
    for (const std::span<std::byte> block : blocks_) ASAN_POISON_MEMORY_REGION(block.data(), block.size());
}

std::span<std::byte> GuardedMemory::take(size_t bytes, bool ends_at_guard) {
    std::byte* start = room_for_block(std::ssize(blocks_)) + (ends_at_guard ? kLargestBlock - bytes : 0);
    ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    return blocks_.emplace_back(start, bytes);
}

}  // namespace tilewise::fuzz
