// Launches the marking pass.
#pragma once

#include "backends/cuda/views.h"

namespace tilewise::cuda {

// The shape of the marks of a mask, for the tokens and bands of one launch.
jobs::Marks marks_for(const Tensor& mask, const Tiling& tiling);

int64_t band_bytes(const jobs::Marks& marks);
int64_t marks_bytes(const jobs::Marks& marks);

// The mask is on the device. The bands' marks come first in `memory`.
jobs::Marks mark(Queue& queue, const Tensor& mask, jobs::Marks shape, std::byte* memory);

// The keys that a mask shows to some token of each sequence.
class ShownKeys {
public:
    // Waits for the device.
    ShownKeys(Queue& queue, const Tensor& mask);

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
    std::vector<Memory> memory;
};

}  // namespace tilewise::cuda
