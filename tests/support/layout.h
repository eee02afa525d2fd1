// Chooses where a batch's tokens lie, without the library's own addressing.
#pragma once

#include "core/sequences.h"
#include "samples/owned_tensor.h"

namespace tilewise::test {

enum class Packing { padded, packed, packed_with_gaps, paged };

struct Layout {
    Packing packing = Packing::padded;
    int64_t page_size = 16;
    int64_t min_table_slots = 0;
    // These two are for padded and paged caches.
    bool left_padding = false;
    bool shuffled_rows = false;
    Format indices = Format::i32;
};

Tensor make_indices(TensorStore& store, const std::vector<int64_t>& values, Format format = Format::i32);

// Always leaves some slots unused. Pages are shuffled, and unused entries of the table are out of range.
class Places {
public:
    Places(const std::vector<int64_t>& lengths, const Layout& layout, TensorStore& store);

    Sequences sequences;
    int64_t rows = 1;
    int64_t columns = 0;
    std::vector<std::vector<Slot>> slots;  // of each sequence's tokens

private:
    void pack(const std::vector<int64_t>& lengths, const Layout& layout, TensorStore& store);
    void pad(const std::vector<int64_t>& lengths, const Layout& layout, TensorStore& store);
    void cut_into_pages(const Layout& layout, TensorStore& store);
};

}  // namespace tilewise::test
