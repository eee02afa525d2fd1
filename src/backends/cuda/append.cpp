#include "backends/cuda/ops.h"

namespace tilewise::cuda {
namespace {

// For a cache in host memory. Each token is converted into its own place in a cache shaped like the source,
// and delivered from there, in order.
void redirect_to_staging(const Append& op, Queue& queue, jobs::Append& job) {
    const int64_t columns = op.k.shape[1];
    const Staged indices(
        queue.staging(),
        {.format = Format::i64, .shape = {1, 2, op.k.shape[0], columns}, .stride = {0, 1, 1, 1}});
    std::vector<std::pair<Staged, Tensor>> caches;
    for (const std::optional<Tensor>& cache : {std::optional(op.k_cache), op.v_cache}) {
        if (!cache) continue;
        const Staged staged(queue.staging(),
                            {.format = cache->format,
                             .shape = {op.k.shape[0], columns, cache->shape[2], cache->shape[3]},
                             .stride = {1, 1, 1, 1}});
        job.sides[caches.size()].cache = view_of(staged.device);
        caches.emplace_back(staged, *cache);
    }
    auto* slots = reinterpret_cast<int64_t*>(indices.host.row(0, 0, 0));
    auto* positions = reinterpret_cast<int64_t*>(indices.host.row(0, 1, 0));
    for (int64_t batch = 0; batch < op.batches(); ++batch) {
        for (int64_t token = 0; token < op.tokens(batch); ++token) {
            const Slot source = op.new_sequences.locate(op.k, batch, token);
            const int64_t place = source.row * columns + source.column;
            const std::optional<Slot> target = op.target(batch, token);
            slots[place] = target ? place : -1;
            if (!target) continue;
            positions[place] = op.rotary_cos ? op.rotary_position(batch, token) : 0;
            for (const auto& [staged, cache] : caches)
                queue.deliver(slots_from(staged.host, source), slots_from(cache, *target));
        }
    }
    queue.uploads().add(indices.place(), indices.bytes());
    for (const auto& [staged, cache] : caches) queue.downloads().add(staged.place(), staged.bytes());
    job.slot_mapping = {indices.device.row(0, 0, 0), {8 * columns, 8}, 1};
    job.rotary_positions = {indices.device.row(0, 1, 0), {8 * columns, 8}, 1};
    job.cached = {.pages = narrow(op.k.shape[0]), .slots = narrow(columns)};
}

}  // namespace

void encode(const Append& op, Queue& queue) {
    if (op.k.empty() || op.batches() <= 0) return;
    const int64_t slots = op.k.shape[0] * op.k.shape[1];
    jobs::Append job{
        .sides = {{.source = input_view(queue, op.k), .descales = input_view(queue, op.k_descales)},
                  {.source = input_view(queue, op.v), .descales = input_view(queue, op.v_descales)}},
        .cosines = input_view(queue, op.rotary_cos),
        .sines = input_view(queue, op.rotary_sin),
        .added = input_sequences(queue, op.new_sequences, op.k),
        .targets = reinterpret_cast<jobs::Target*>(
            queue.workspace().scratch(slots * static_cast<int64_t>(sizeof(jobs::Target)))),
        .fault = queue.fault_sink(),
        .side_count = op.v ? 2 : 1,
        .heads = narrow(op.k.shape[2]),
        .batches = narrow(op.batches()),
        .positions = op.rotary_cos ? narrow(op.rotary_cos->shape[2]) : 0,
        .is_interleaved = op.rotary_interleaved ? 1 : 0};
    if (op.k_cache.buffer == nullptr) {
        redirect_to_staging(op, queue, job);
    } else {
        job.sides[0].cache = view_of(op.k_cache);
        job.sides[1].cache = input_view(queue, op.v_cache);
        job.cached = input_sequences(queue, op.cache_sequences, op.k_cache, op.batches(), [&](int64_t batch) {
            return KeyRange{op.cached(batch), op.cached(batch) + op.tokens(batch)};
        });
        job.may_share_slots =
            op.slot_mapping || op.cache_sequences.page_table || op.cache_sequences.rows ? 1 : 0;
        job.slot_mapping = input_indices(queue, op.slot_mapping);
        job.rotary_positions = input_indices(queue, op.rotary_positions);
    }
    // A few tokens are spread over more blocks, since each turn of a block's loop waits for memory.
    job.parts = narrow(std::clamp<int64_t>(Gpu::get().processors / slots, 1,
                                           ceil_div(op.k.shape[2] * op.k.shape[3], kOpThreads)));
    queue.launch({"append", "append_targets"}, job, ceil_div(slots, kOpThreads));
    queue.launch({"append", "append_tokens"}, job, slots * job.parts);
}

}  // namespace tilewise::cuda
