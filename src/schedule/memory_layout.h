// Gives blocks of memory their offsets in one area, where those that are not alive at once may share bytes.
#pragma once

#include <cstdint>
#include <span>

namespace tilewise {

struct Block {
    int64_t bytes = 0;
    int64_t first_op = 0;  // it is alive for the ops [first_op, end_op)
    int64_t end_op = 0;
    int64_t offset = 0;
};

// Returns the size of the area.
int64_t lay_out(std::span<Block> blocks);

}  // namespace tilewise
