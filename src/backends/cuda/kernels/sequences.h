// Finds sequences and their tokens from indices that nobody has checked.
#pragma once

#include "backends/cuda/kernels/warp.h"

namespace tilewise::cuda {

// The first is kept, since later ones often follow from it.
TILEWISE_DEVICE void report(const jobs::FaultSink& sink, Fault fault) {
    volatile uint64_t* word = sink.word;
    if (*word == 0) *word = sink.call | static_cast<uint64_t>(fault);
}

// Nothing is computed from the words until they are asked for, so the load need not be waited for.
struct RawIndex {
    uint32_t low = 0;
    uint32_t high = 0;

    TILEWISE_DEVICE bool is_below(int limit) const { return high == 0 && low < static_cast<uint32_t>(limit); }
};

TILEWISE_DEVICE RawIndex raw_index(const jobs::Indices& indices, int64_t row, int64_t column) {
    RawIndex raw;
    if (indices.data == nullptr) return raw;
    const std::byte* source = indices.data + (row * indices.strides[0] + column * indices.strides[1]);
    raw.low = load<uint32_t>(source);
    if (indices.is_wide != 0) raw.high = load<uint32_t>(source + 4);
    return raw;
}

TILEWISE_DEVICE int64_t index_or(const jobs::Indices& indices, int64_t row, int64_t column, int64_t absent) {
    const RawIndex raw = raw_index(indices, row, column);
    if (indices.data == nullptr) return absent;
    return indices.is_wide != 0 ? static_cast<int64_t>(uint64_t{raw.high} << 32 | raw.low)
                                : static_cast<int32_t>(raw.low);
}

struct Extent {
    int row = 0;     // of the tensor, or of the page table
    int start = 0;   // the first slot after the padding
    int length = 0;  // in use, from there
    int room = -1;   // from there; negative if an index is wrong
    int padding = 0;
};

TILEWISE_DEVICE bool are_offsets_right(const jobs::Sequences& sequences, int64_t first, int64_t end) {
    return first >= 0 && first <= end && end <= sequences.capacity;
}

TILEWISE_DEVICE Extent extent_of(const jobs::Sequences& sequences, int batch, const jobs::FaultSink& sink) {
    const int64_t first = index_or(sequences.offsets, 0, batch, 0);
    const int64_t end = index_or(sequences.offsets, 0, batch + 1, sequences.capacity);
    const int64_t given_length = index_or(sequences.lengths, 0, batch, 0);
    const int64_t padding = index_or(sequences.left_padding, 0, batch, 0);
    const int64_t row = index_or(sequences.rows, 0, batch, sequences.offsets.data != nullptr ? 0 : batch);

    const auto refuse = [&](Fault fault) {
        report(sink, fault);
        return Extent{};
    };
    if (!are_offsets_right(sequences, first, end)) return refuse(Fault::offsets);
    const int64_t length = sequences.lengths.data != nullptr ? given_length : end - first;
    if (length < 0 || length > end - first) return refuse(Fault::lengths);
    if (padding < 0 || padding > length) return refuse(Fault::left_padding);
    if (row < 0 || row >= sequences.row_count) return refuse(Fault::rows);
    return {static_cast<int>(row), static_cast<int>(first + padding), static_cast<int>(length - padding),
            static_cast<int>(end - first - padding), static_cast<int>(padding)};
}

// A place on a cache's first two axes, whose row has yet to be checked.
struct RawSlot {
    RawIndex row;
    int column = -1;  // negative if no slot is wanted
};

TILEWISE_DEVICE RawSlot slot_of(const jobs::Sequences& sequences, int row, int slot) {
    if (sequences.page_table.data == nullptr) return {{static_cast<uint32_t>(row)}, slot};
    return {raw_index(sequences.page_table, row, slot / sequences.slots), slot % sequences.slots};
}

TILEWISE_DEVICE bool has_wrong_page(const RawSlot& slot, const jobs::Sequences& sequences) {
    return slot.column >= 0 && !slot.row.is_below(sequences.pages);
}

}  // namespace tilewise::cuda
