#include "common/cell_lists.h"

#include <algorithm>
#include <span>

#include "common/engine.h"

namespace tilewise::ggml {
namespace {

constexpr int32_t kOnlyRow = 0;

bool is_one_run(std::span<const int32_t> cells) {
    if (cells.empty()) return true;
    uint32_t differences = 0;  // without an early exit, so that it is vectorized
    for (size_t i = 0; i < cells.size(); ++i)
        differences |=
            static_cast<uint32_t>(cells[i]) ^ (static_cast<uint32_t>(cells[0]) + static_cast<uint32_t>(i));
    return cells[0] >= 0 && differences == 0;
}

}  // namespace

CellLists::CellLists(const Node& lists)
    : lists_(lists),
      length_values_(lists.lengths[1]),
      lengths_(dense_tensor(length_values_.data(), TILEWISE_I32, {lists.lengths[1]})),
      rows_(dense_tensor(&kOnlyRow, TILEWISE_I32, {lists.lengths[1]})) {
    rows_.strides[0] = 0;
    rows_.allows_zero_strides = 1;
}

void CellLists::read(tilewise_tensor& k, tilewise_tensor& v) {
    const int64_t width = lists_.lengths[0];
    const int64_t count = lists_.lengths[1];
    const std::span<const int32_t> entries(static_cast<const int32_t*>(lists_.data), width * count);
    bool only_runs = true;
    for (int64_t sequence = 0; sequence < count; ++sequence) {
        std::span<const int32_t> cells = entries.subspan(sequence * width, width);
        while (!cells.empty() && cells.back() < 0) cells = cells.first(cells.size() - 1);
        length_values_[sequence] = static_cast<int32_t>(cells.size());
        start_values_.push_back(cells.empty() ? 0 : cells[0]);
        only_runs = only_runs && is_one_run(cells);
    }

    // A lone user's cells are one run, which needs no lookup for each key.
    if (only_runs) {
        for (int64_t sequence = 0; sequence < count; ++sequence)
            length_values_[sequence] += start_values_[sequence];
        sequences_.left_padding = &(starts_ = dense_tensor(start_values_.data(), TILEWISE_I32, {count}));
        return;
    }
    cell_values_.resize(entries.size());
    std::ranges::transform(entries, cell_values_.begin(), [](int32_t cell) { return std::max(cell, 0); });
    sequences_.page_table = &(cells_ = dense_tensor(cell_values_.data(), TILEWISE_I32, {count, width}));
    sequences_.rows = nullptr;
    for (tilewise_tensor* cache : {&k, &v}) {
        std::swap(cache->shape[0], cache->shape[1]);
        std::swap(cache->strides[0], cache->strides[1]);
    }
}

}  // namespace tilewise::ggml
