#include "schedule/memory_layout.h"

#include <algorithm>
#include <vector>

#include "core/scratch.h"

namespace tilewise {

// In the order of their births, each takes the lowest gap that holds it.
int64_t lay_out(std::span<Block> blocks) {
    std::vector<Block*> by_birth;
    for (Block& block : blocks) {
        if (block.first_op < block.end_op) by_birth.push_back(&block);
    }
    std::ranges::sort(by_birth, {}, [](const Block* block) { return std::pair(block->first_op, block); });
    std::vector<const Block*> alive;  // by offset
    int64_t size = 0;
    for (Block* block : by_birth) {
        std::erase_if(alive, [&](const Block* other) { return other->end_op <= block->first_op; });
        block->offset = 0;
        auto next = alive.begin();
        for (; next != alive.end() && block->offset + block->bytes > (*next)->offset; ++next)
            block->offset = round_up((*next)->offset + (*next)->bytes, kCacheLine);
        alive.insert(next, block);
        size = std::max(size, block->offset + block->bytes);
        if (size > int64_t{1} << 56) throw std::bad_alloc();
    }
    return size;
}

}  // namespace tilewise
