// A block mask that is built ahead of its attention: by a plan, or to learn which keys of a host cache to
// upload.
#pragma once

#include "backends/gpu/staging.h"
#include "core/tensor.h"

namespace tilewise::gpu {

// The keys that a mask shows to some token of each sequence. An axis of one place is broadcast.
class ShownKeys {
public:
    ShownKeys(int64_t batches, int64_t blocks)
        : batches_(batches), blocks_(blocks), bits_(batches * blocks) {}

    void add(int64_t batch, int64_t block, uint64_t keys) { bits_[batch * blocks_ + block] |= keys; }
    uint64_t in_block(int64_t batch, int64_t block) const {
        return bits_[(batches_ > 1 ? batch : 0) * blocks_ + (blocks_ > 1 ? block : 0)];
    }

private:
    int64_t batches_, blocks_;
    std::vector<uint64_t> bits_;
};

// Gives device memory that lasts as long as the block mask does.
using Reserve = std::function<Place(int64_t bytes)>;

struct BlockMask {
    // Each is laid out as its API likes, for query blocks of this many tokens, among the mask's first
    // `tokens`.
    struct Marks {
        std::byte* data;
        int q_block_tokens = 0, tokens = 0;
    };

    Tensor mask;  // on the device
    std::vector<Marks> marks;
    std::optional<ShownKeys> shown;
    std::vector<std::unique_ptr<DeviceBuffer>> memory;  // a plan's
};

}  // namespace tilewise::gpu
