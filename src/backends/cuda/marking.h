// Launches the block-mask pass.
#pragma once

#include "backends/cuda/views.h"

namespace tilewise::cuda {

// The shape of the marks of a mask, for the tokens and query blocks of one launch.
jobs::Marks marks_for(const Tensor& mask, const Tiling& tiling);

int64_t q_block_bytes(const jobs::Marks& marks);
int64_t marks_bytes(const jobs::Marks& marks);

// All of the job but its marks. `mask` is the op's, on the device. If the lengths are there too, the job
// reads them whenever it runs, unless its marks are held: for those, a row is as long as the mask.
jobs::Marking marking_for(Queue& queue, const Attention& op, const Tensor& mask, bool is_held);

// The query blocks' marks come first in `memory`.
jobs::Marks mark(Queue& queue, jobs::Marking job, jobs::Marks shape, std::byte* memory);

// The keys that a mask shows to some token of each sequence.
class ShownKeys {
public:
    // Waits for the device.
    ShownKeys(Queue& queue, const Attention& op, const Tensor& mask);

    uint64_t in_block(int64_t batch, int64_t block) const {
        return bits_[(batches_ > 1 ? batch : 0) * blocks_ + (blocks_ > 1 ? block : 0)];
    }

private:
    int64_t batches_ = 0;
    int64_t blocks_ = 0;
    std::vector<uint64_t> bits_;
};

// A plan's mask, which is read and marked once.
struct HeldMask {
    Tensor mask;  // on the device
    std::vector<jobs::Marks> marks;
    std::optional<ShownKeys> shown;  // for a cache in host memory
    std::vector<SharedMemory> memory;
};

}  // namespace tilewise::cuda
