#include "support/layout.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace tilewise::test {
namespace {

constexpr int64_t kSpare = 3;

std::vector<int64_t> numbers_below(int64_t count, bool shuffled) {
    std::vector<int64_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    if (shuffled) std::shuffle(numbers.begin(), numbers.end(), std::mt19937(count));
    return numbers;
}

std::vector<Slot> slots_from(Slot first, int64_t count) {
    std::vector<Slot> slots(count, first);
    for (int64_t token = 0; token < count; ++token) slots[token].column += token;
    return slots;
}

}  // namespace

Tensor make_indices(TensorStore& store, const std::vector<int64_t>& values, Format format) {
    return store.make(format, {std::ssize(values)},
                      [&](int64_t, int64_t, int64_t, int64_t i) { return static_cast<float>(values[i]); });
}

Places::Places(const std::vector<int64_t>& lengths, const Layout& layout, TensorStore& store) {
    if (layout.packing == Packing::packed || layout.packing == Packing::packed_with_gaps) {
        pack(lengths, layout, store);
    } else {
        pad(lengths, layout, store);
    }
    if (layout.packing == Packing::paged) cut_into_pages(layout, store);
}

void Places::pack(const std::vector<int64_t>& lengths, const Layout& layout, TensorStore& store) {
    const bool gaps = layout.packing == Packing::packed_with_gaps;
    std::vector<int64_t> offsets{kSpare};
    for (const int64_t length : lengths) {
        slots.push_back(slots_from({0, offsets.back()}, length));
        offsets.push_back(offsets.back() + length + (gaps ? kSpare : 0));
    }
    columns = offsets.back() + kSpare;
    sequences.offsets = make_indices(store, offsets, layout.indices);
    if (gaps) sequences.lengths = make_indices(store, lengths, layout.indices);
}

void Places::pad(const std::vector<int64_t>& lengths, const Layout& layout, TensorStore& store) {
    rows = std::ssize(lengths) + (layout.shuffled_rows ? kSpare : 0);
    std::vector<int64_t> row_of = numbers_below(rows, layout.shuffled_rows);
    row_of.resize(lengths.size());
    std::vector<int64_t> starts;
    std::vector<int64_t> ends;
    for (int64_t batch = 0; batch < std::ssize(lengths); ++batch) {
        starts.push_back(layout.left_padding ? (17 + 6 * batch) % 23 : 0);
        ends.push_back(starts.back() + lengths[batch]);
        slots.push_back(slots_from({row_of[batch], starts.back()}, lengths[batch]));
        columns = std::max(columns, ends.back() + kSpare);
    }
    sequences.lengths = make_indices(store, ends, layout.indices);
    if (layout.left_padding) sequences.left_padding = make_indices(store, starts, layout.indices);
    if (layout.shuffled_rows) sequences.rows = make_indices(store, row_of, layout.indices);
}

// The padded rows become the rows of the page table.
void Places::cut_into_pages(const Layout& layout, TensorStore& store) {
    const int64_t size = layout.page_size;
    std::map<std::pair<int64_t, int64_t>, int64_t> page_of;
    for (const std::vector<Slot>& sequence : slots) {
        for (const Slot slot : sequence) page_of[{slot.row, slot.column / size}] = 0;
    }
    const std::vector<int64_t> pages = numbers_below(std::ssize(page_of) + kSpare, true);
    for (size_t taken = 0; auto& entry : page_of) entry.second = pages[taken++];

    const int64_t width = ceil_div(std::max(columns, layout.min_table_slots), size);
    sequences.page_table =
        store.make(layout.indices, {rows, width}, [&](int64_t, int64_t, int64_t row, int64_t entry) {
            const auto found = page_of.find({row, entry});
            if (found != page_of.end()) return static_cast<float>(found->second);
            return entry % 2 == 0 ? -1e9F : 1e9F;
        });
    for (std::vector<Slot>& sequence : slots) {
        for (Slot& slot : sequence) slot = {page_of[{slot.row, slot.column / size}], slot.column % size};
    }
    rows = std::ssize(pages);
    columns = size;
}

}  // namespace tilewise::test
