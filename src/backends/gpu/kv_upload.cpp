#include "backends/gpu/kv_upload.h"

#include <bit>

#include "backends/gpu/views.h"
#include "plan/blocks.h"

namespace tilewise::gpu {
namespace {

struct VisibleBlock {
    int64_t batch, block;
    uint64_t keys;
};

std::vector<VisibleBlock> visible_blocks(const Attention& op, const ShownKeys* shown) {
    std::vector<VisibleBlock> visible;
    for (int64_t batch = 0; batch < op.batches(); ++batch) {
        KeyRange reach;
        for (int64_t token = 0; token < op.queries(batch); ++token)
            reach = reach.hull(op.keys_allowed_by_rules(batch, token));
        for (int64_t block = first_block(reach); block < end_block(reach); ++block) {
            const uint64_t keys =
                range_bits(reach, block) & (shown != nullptr ? shown->in_block(batch, block) : ~uint64_t{0});
            if (keys != 0) visible.push_back({batch, block, keys});
        }
    }
    return visible;
}

// A hidden key's slot is left as it is. No row sees it, so whatever it holds is harmless.
Tensor upload_pages(const Attention& op, const Tensor& cache, std::span<const VisibleBlock> visible,
                    Encoder& encoder) {
    Tensor pages = cache;
    pages.shape[0] = std::max<int64_t>(std::ssize(visible), 1);
    pages.shape[1] = kBlockKeys;
    pages.stride[0] = pages.stride[1] = 1;
    const Staged staged(encoder.bulk(), pages);
    // The bytes of the next copy.
    int64_t first = 0;
    int64_t end = 0;
    for (int64_t page = 0; const auto& [batch, block, keys] : visible) {
        for (uint64_t left = keys; left != 0; left &= left - 1) {
            const int key = std::countr_zero(left);
            const Tensor slot = slots_from(staged.host, {page, key});
            copy_tensor(slots_from(cache, op.key_sequences.locate(op.k, batch, block * kBlockKeys + key)),
                        slot);
            const int64_t start = slot.data - staged.host.data;
            if (start - end > encoder.pacing().copy_gap_bytes) {
                encoder.upload(staged.place + first, end - first);
                first = start;
            }
            end = start + staged.host.stride[1];
        }
        ++page;
    }
    encoder.upload(staged.place + first, end - first);
    return staged.device;
}

}  // namespace

void upload_visible_keys(Attention& op, const ShownKeys* shown, Encoder& encoder) {
    const std::vector<VisibleBlock> visible = visible_blocks(op, shown);
    const HostIndices lengths(encoder, 1, op.batches());
    const HostIndices table(encoder, op.batches(), std::max<int64_t>(ceil_div(op.max_keys(), kBlockKeys), 1));
    for (int64_t batch = 0; batch < op.batches(); ++batch)
        lengths.at(0, batch) = static_cast<int32_t>(op.keys(batch));
    for (int32_t page = 0; const VisibleBlock& each : visible) table.at(each.batch, each.block) = page++;

    const Tensor k = upload_pages(op, op.k, visible, encoder);
    op.v = upload_pages(op, op.v, visible, encoder);
    op.k = k;
    op.key_sequences = {.lengths = lengths.tensor, .page_table = table.tensor};
}

}  // namespace tilewise::gpu
