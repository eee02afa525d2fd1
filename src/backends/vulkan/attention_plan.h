// Attention on Vulkan. The shared planner chooses the tiles and their numbers of splits from the rules alone,
// since the mask is marked on the device; each KV split then finds its blocks there.
#pragma once

#include "backends/vulkan/cache_views.h"

namespace tilewise::vulkan {

class AttentionPlan {
public:
    void make(const Attention& op, const RunOptions& options, const Adapter& adapter);

    // For other lengths of the keys.
    void refit(const Attention& op);

    // Marks the mask now, and keeps the marks for every later `encode`.
    void mark_ahead(const Attention& op, Stream& stream);

    void encode(const Attention& op, Stream& stream);

    // Once the stream has finished, and before it is used again.
    Report report(const Attention& op) const;

private:
    bool needs_marks(const Attention& op) const { return op.mask && marking_ && op.most_keys() > 0; }
    void note_blocks();
    jobs::Attention describe_q_blocks(const Attention& op, Stream& stream) const;
    void mark(jobs::Attention& job, bool read_back, Stream& stream);
    void point_at_marks(jobs::Attention& job) const;

    MaskMap map_;
    Plan plan_;
    bool marking_ = true;
    bool uses_matrices_ = false;
    std::vector<int64_t> max_blocks_;

    std::unique_ptr<Buffer> marks_;  // for each query block and block, and then the tokens' bits
    std::vector<QueryBlockMark> marks_read_back_;
    bool marked_ahead_ = false;
    std::span<const uint32_t> counts_;
};

}  // namespace tilewise::vulkan
