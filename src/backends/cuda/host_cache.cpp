#include "backends/cuda/host_cache.h"

#include <bit>

namespace tilewise::cuda {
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
jobs::View upload_pages(const Attention& op, const Tensor& cache, std::span<const VisibleBlock> visible,
                        Queue& queue) {
    Tensor pages = cache;
    pages.shape[0] = std::max<int64_t>(std::ssize(visible), 1);
    pages.shape[1] = kBlockKeys;
    pages.stride[0] = pages.stride[1] = 1;
    const Staged staged(queue.bulk(), pages);
    for (int64_t page = 0; const auto& [batch, block, keys] : visible) {
        for (uint64_t left = keys; left != 0; left &= left - 1) {
            const int key = std::countr_zero(left);
            copy_tensor(slots_from(cache, op.key_sequences.locate(op.k, batch, block * kBlockKeys + key)),
                        slots_from(staged.host, {page, key}));
        }
        ++page;
    }
    if (!visible.empty()) queue.uploads().add(staged.place(), staged.bytes());
    return view_of(staged.device);
}

}  // namespace

void upload_visible_keys(const Attention& op, const ShownKeys* shown, Queue& queue, jobs::Attention& job) {
    const std::vector<VisibleBlock> visible = visible_blocks(op, shown);
    job.k = upload_pages(op, op.k, visible, queue);
    job.v = upload_pages(op, op.v, visible, queue);

    // Each row holds a sequence's length, and then its pages.
    const int64_t width = 1 + ceil_div(op.most_keys(), kBlockKeys);
    const Place place = queue.bulk().take(4 * op.batches() * width);
    const std::span table(reinterpret_cast<int32_t*>(place.host), op.batches() * width);
    std::ranges::fill(table, 0);
    for (int64_t batch = 0; batch < op.batches(); ++batch) table[batch * width] = narrow(op.keys(batch));
    for (int page = 0; const VisibleBlock& each : visible)
        table[each.batch * width + 1 + each.block] = page++;
    queue.uploads().add(place, 4 * std::ssize(table));
    job.keys = {.lengths = {place.device, {0, 4 * width}},
                .page_table = {place.device + 4, {4 * width, 4}},
                .row_count = narrow(op.batches()),
                .pages = std::max(narrow(std::ssize(visible)), 1),
                .slots = kBlockKeys,
                .capacity = narrow(op.most_keys())};
}

}  // namespace tilewise::cuda
