// Where a batch's sequences lie in a tensor: dense, ragged or paged. tilewise.h defines the fields.
#pragma once

#include <algorithm>

#include "core/arithmetic.h"
#include "core/checks.h"

namespace tilewise {

// A place on a tensor's first two axes.
struct Slot {
    int64_t row;
    int64_t column;
};

inline Tensor slots_from(const Tensor& tensor, Slot first, int64_t count = 1) {
    return slice(slice(tensor, 0, first.row, 1), 1, first.column, count);
}

// A sequence's tokens count from the end of its left padding. `tensor` is the one that is described.
struct Sequences {
    std::optional<Tensor> offsets, lengths, left_padding, rows, page_table;

    std::array<const std::optional<Tensor>*, 5> fields() const {
        return {&offsets, &lengths, &left_padding, &rows, &page_table};
    }
    void visit_indices(std::string_view name, auto visit) const {
        for (const auto* field : fields()) visit(name, *field);
    }
    bool vary() const { return offsets || lengths || left_padding || page_table; }

    // Then only the device can read and check them, and of what follows only `count` and `max_slots` work.
    bool are_on_device() const {
        return std::ranges::any_of(fields(), [](const auto* field) { return is_on_device(*field); });
    }

    // For sequences without `rows` or a page table.
    int64_t count(const Tensor& tensor) const { return offsets ? offsets->shape[3] - 1 : tensor.shape[0]; }

    int64_t max_slots(const Tensor& tensor) const {
        return std::min(tensor.shape[1] * (page_table ? page_table->shape[3] : 1), kMaxLength);
    }

    int64_t padding(int64_t batch) const { return left_padding ? left_padding->index(0, batch) : 0; }
    int64_t capacity(const Tensor& tensor, int64_t batch) const {
        if (offsets) return offsets->index(0, batch + 1) - offsets->index(0, batch);
        return tensor.shape[1] * (page_table ? page_table->shape[3] : 1);
    }
    int64_t length(const Tensor& tensor, int64_t batch) const {
        return (lengths ? lengths->index(0, batch) : capacity(tensor, batch)) - padding(batch);
    }
    int64_t longest(const Tensor& tensor, int64_t batches) const;

    // The entries [first, end) of a row of the page table.
    struct Entries {
        int64_t row, first, end;
    };
    Entries entries_for(const Tensor& cache, int64_t batch, int64_t first_token, int64_t end_token) const {
        return {rows ? rows->index(0, batch) : batch, (padding(batch) + first_token) / cache.shape[1],
                ceil_div(padding(batch) + end_token, cache.shape[1])};
    }

    // Every token is found through this. The next one follows it in the same row, until that row ends.
    Slot locate(const Tensor& tensor, int64_t batch, int64_t token) const {
        if (offsets) return {0, offsets->index(0, batch) + token};
        const Slot slot{rows ? rows->index(0, batch) : batch, padding(batch) + token};
        if (!page_table) return slot;
        return {page_table->index(slot.row, slot.column / tensor.shape[1]), slot.column % tensor.shape[1]};
    }
};

// All of these throw InvalidArgument. Of indices on a device, they check only the types and shapes.
void check_token_sequences(std::string_view name, const Sequences& sequences, std::string_view tensor_name,
                           const Tensor& tensor);

// Everything but the page table's entries.
void check_cache_sequences(std::string_view name, const Sequences& sequences, std::string_view tensor_name,
                           const Tensor& cache, int64_t batches);

// The entries that hold a sequence's tokens [first, end).
void check_pages(std::string_view name, const Sequences& sequences, const Tensor& cache, int64_t batch,
                 int64_t first, int64_t end);

// An op's indices must all be on a device, or all on the host.
void require_together(std::initializer_list<std::pair<std::string_view, const Sequences*>> sequences,
                      std::initializer_list<Named> others);

// Indices are trusted once checked, so no output may overwrite them.
void require_apart(std::initializer_list<Named> outputs, const Sequences& sequences);

}  // namespace tilewise
