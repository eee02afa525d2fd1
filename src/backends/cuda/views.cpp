#include "backends/cuda/views.h"

#include "backends/gpu/views.h"

namespace tilewise::cuda {
namespace {

jobs::Indices indices_at(const Tensor& tensor) {
    return {tensor.data, {tensor.stride[2], tensor.stride[3]}, tensor.format == Format::i64 ? 1 : 0};
}

// The room is that of the whole table, so that no address changes as the sequences grow.
Tensor stage_pages(Queue& queue, const Sequences& sequences, const Tensor& cache, int64_t batches,
                   const std::function<KeyRange(int64_t)>& tokens_in_use) {
    const Tensor& table = *sequences.page_table;
    if (is_on_device(table)) return table;
    const gpu::Staged staged(queue.staging(), table);
    for (int64_t batch = 0; batch < batches; ++batch) {
        const KeyRange tokens = tokens_in_use(batch);
        if (tokens.empty()) continue;
        const Sequences::Entries used = sequences.entries_for(cache, batch, tokens.first, tokens.end);
        const auto entries = [&](const Tensor& whole) {
            return slice(slice(whole, 2, used.row, 1), 3, used.first, used.end - used.first);
        };
        const Tensor target = entries(staged.host);
        copy_tensor(entries(table), target);
        queue.upload(staged.place + (target.data - staged.host.data), spanned_bytes(target));
    }
    return staged.device;
}

}  // namespace

jobs::View view_of(const Tensor& tensor) {
    const Shape& stride = tensor.stride;
    const auto offsets =
        static_cast<int64_t>(address_of(tensor.data)) | stride[0] | stride[1] | stride[2] | kChunkBytes;
    return {tensor.data,
            {stride[0], stride[1], stride[2], stride[3]},
            tensor.format,
            narrow(tensor.shape[3]),
            info(tensor.format).block_bytes,
            tensor.has_packed_rows() ? narrow(offsets & -offsets) : 0};
}

jobs::Indices input_indices(Queue& queue, const std::optional<Tensor>& tensor) {
    return tensor ? indices_at(gpu::on_device(queue, *tensor)) : jobs::Indices{};
}

jobs::Sequences input_sequences(Queue& queue, const Sequences& sequences, const Tensor& tensor,
                                int64_t batches, const std::function<KeyRange(int64_t)>& tokens_in_use) {
    const std::optional<Tensor>& table = sequences.page_table;
    jobs::Sequences job{input_indices(queue, sequences.offsets), input_indices(queue, sequences.lengths),
                        input_indices(queue, sequences.left_padding), input_indices(queue, sequences.rows)};
    if (table) job.page_table = indices_at(stage_pages(queue, sequences, tensor, batches, tokens_in_use));
    job.row_count = narrow(table ? table->shape[2] : tensor.shape[0]);
    job.pages = narrow(tensor.shape[0]);
    job.slots = narrow(tensor.shape[1]);
    job.capacity = narrow(sequences.max_slots(tensor));
    return job;
}

}  // namespace tilewise::cuda
