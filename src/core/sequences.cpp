#include "core/sequences.h"

#include <algorithm>

#include "core/error.h"

namespace tilewise {
namespace {

// Checks the type and shape of one index for each sequence, and that each lies in [0, maximum(batch)].
template <class Max>
void check_each(std::string_view name, std::string_view field, const std::optional<Tensor>& indices,
                int64_t count, std::string_view limit, Max maximum) {
    if (!indices) return;
    if (!is_index(indices->format) || indices->rank != 1 || indices->shape[3] != count ||
        indices->data == nullptr) {
        require_indices(text(name, ".", field), *indices);
        require_shape(text(name, ".", field), *indices, {"(one for each sequence)", 1, {1, 1, 1, count}});
    }
    for (int64_t batch = 0; batch < count && !is_on_device(indices); ++batch) {
        const int64_t value = indices->index(0, batch);
        if (value < 0 || value > maximum(batch)) {
            reject(name, ".", field, ": entry ", batch, " is ", value, ", but must be 0 to ", maximum(batch),
                   " (", limit, ")");
        }
    }
}

void check_offsets(std::string_view name, const Sequences& sequences, std::string_view tensor_name,
                   const Tensor& tensor, int64_t batches) {
    check_each(name, "offsets", sequences.offsets, batches + 1, "the tokens that there are",
               [&](int64_t) { return tensor.shape[1]; });
    if (tensor.shape[0] != 1)
        reject(tensor_name, ": with offsets, its first axis must be 1, not ", tensor.shape[0]);
    for (int64_t batch = 0; batch < batches && !is_on_device(sequences.offsets); ++batch) {
        if (sequences.capacity(tensor, batch) < 0)
            reject(name, ".offsets: they go down at entry ", batch + 1);
    }
}

void check_lengths(std::string_view name, const Sequences& sequences, const Tensor& tensor, int64_t batches) {
    const auto capacity = [&](int64_t batch) {
        return std::min(sequences.capacity(tensor, batch), kMaxLength);
    };
    check_each(name, "lengths", sequences.lengths, batches,
               sequences.page_table ? "what the page table holds" : "its slots", capacity);
    check_each(name, "left_padding", sequences.left_padding, batches, "its length", [&](int64_t batch) {
        return sequences.lengths ? sequences.lengths->index(0, batch) : capacity(batch);
    });
}

}  // namespace

int64_t Sequences::longest(const Tensor& tensor, int64_t batches) const {
    if (!vary()) return tensor.shape[1];
    int64_t maximum = 0;
    for (int64_t batch = 0; batch < batches; ++batch) maximum = std::max(maximum, length(tensor, batch));
    return maximum;
}

void check_token_sequences(std::string_view name, const Sequences& sequences, std::string_view tensor_name,
                           const Tensor& tensor) {
    if (sequences.left_padding || sequences.rows || sequences.page_table) {
        reject(name, ": left_padding, rows and page_table are only for a cache");
    }
    require_at_most(sequences.offsets ? name : tensor_name, sequences.count(tensor), "sequences",
                    kMaxSequences);
    check_cache_sequences(name, sequences, tensor_name, tensor,
                          std::max<int64_t>(sequences.count(tensor), 0));
}

void check_cache_sequences(std::string_view name, const Sequences& sequences, std::string_view tensor_name,
                           const Tensor& cache, int64_t batches) {
    if (sequences.offsets) {
        if (sequences.left_padding || sequences.rows || sequences.page_table) {
            reject(name, ".offsets: they cannot go with left padding, rows or a page table");
        }
        check_offsets(name, sequences, tensor_name, cache, batches);
        return check_lengths(name, sequences, cache, batches);
    }
    const std::optional<Tensor>& table = sequences.page_table;
    if (table && (!is_index(table->format) || table->data == nullptr))
        require_indices(text(name, ".page_table"), *table);
    if (table && table->rank != 2)
        reject(name, ".page_table: its shape is ", shape_text(*table), " but must be (sequences, pages)");
    if (table && !sequences.lengths && sequences.capacity(cache, 0) > kMaxLength) {
        reject(name, ".page_table: it holds more than ", kMaxLength, " slots");
    }
    const int64_t rows = table ? table->shape[2] : cache.shape[0];
    // A cache that is in use may have rows to spare.
    if (!sequences.rows && (rows < batches || (rows > batches && !sequences.lengths))) {
        reject(table ? text(name, ".page_table") : text(tensor_name), ": it has ", rows,
               " rows for a batch of ", batches);
    }
    check_each(name, "rows", sequences.rows, batches, "the last row", [&](int64_t) { return rows - 1; });
    check_lengths(name, sequences, cache, batches);
}

void check_pages(std::string_view name, const Sequences& sequences, const Tensor& cache, int64_t batch,
                 int64_t first, int64_t end) {
    if (!sequences.page_table || end <= first) return;
    const Tensor table = *sequences.page_table;
    const auto [row, first_entry, end_entry] = sequences.entries_for(cache, batch, first, end);
    for (int64_t entry = first_entry; entry < end_entry; ++entry) {
        const int64_t page = table.index(row, entry);
        if (page < 0 || page >= cache.shape[0]) {
            reject(name, ".page_table: entry [", row, ", ", entry, "] is ", page, ", but the cache has ",
                   cache.shape[0], " pages");
        }
    }
}

void require_together(std::initializer_list<std::pair<std::string_view, const Sequences*>> sequences,
                      std::initializer_list<Named> others) {
    std::array<std::string_view, 2> on_host_and_device;
    const auto note = [&](const Named& named) {
        if (named.tensor != nullptr) on_host_and_device[named.tensor->buffer != nullptr ? 1 : 0] = named.name;
    };
    for (const auto& [name, each] : sequences) {
        for (const auto* field : each->fields()) note({name, *field});
    }
    for (const Named& other : others) note(other);
    const auto [on_host, on_device] = on_host_and_device;
    if (!on_host.empty() && !on_device.empty())
        reject(on_host, ": it has indices in host memory, but ", on_device,
               " has some on a GPU, and an op's must all be in one place");
}

void require_apart(std::initializer_list<Named> outputs, const Sequences& sequences) {
    if (!sequences.vary() && !sequences.rows) return;
    require_memory(outputs, {{"offsets", sequences.offsets},
                             {"lengths", sequences.lengths},
                             {"left_padding", sequences.left_padding},
                             {"rows", sequences.rows},
                             {"page_table", sequences.page_table}});
}

}  // namespace tilewise
