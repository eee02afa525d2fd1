// ggml 1.0 gives each sequence of an attention a list of the cells that it has in one shared cache. Column i
// of the mask is for entry i, and a negative entry is padding, which the mask hides.
#pragma once

#include <vector>

#include "common/node_view.h"

namespace tilewise::ggml {

class CellLists {
public:
    // The sequences are empty until `read`, since an earlier node of the graph may compute the lists.
    explicit CellLists(const Node& lists);
    CellLists(const CellLists&) = delete;
    CellLists& operator=(const CellLists&) = delete;
    ~CellLists() = default;

    // Unless every list is one run of cells, this turns k and v into pages of one cell each.
    void read(tilewise_tensor& k, tilewise_tensor& v);

    const tilewise_sequences* sequences() const { return &sequences_; }

private:
    const Node& lists_;
    std::vector<int32_t> length_values_, start_values_, cell_values_;
    tilewise_tensor lengths_, rows_, starts_{}, cells_{};
    tilewise_sequences sequences_{.struct_size = sizeof sequences_, .lengths = &lengths_, .rows = &rows_};
};

}  // namespace tilewise::ggml
