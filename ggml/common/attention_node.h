// A FLASH_ATTN_EXT node as a tilewise description. Nothing is copied.
#pragma once

#include <optional>
#include <vector>

#include "common/cell_lists.h"

namespace tilewise::ggml {

class AttentionNode {
public:
    explicit AttentionNode(const Node& node);
    AttentionNode(const AttentionNode&) = delete;
    AttentionNode& operator=(const AttentionNode&) = delete;
    ~AttentionNode() = default;

    // Null if the description says all that the node does. Otherwise, what it cannot say.
    const char* obstacle() const { return obstacle_; }
    const tilewise_attention_desc* desc() const { return &desc_; }

    // Call it once the node's sources have been computed. Until then, the description can only be checked.
    void read_cell_lists() {
        if (cell_lists_) cell_lists_->read(k_, v_);
    }

private:
    tilewise_tensor view(const Node& node, std::initializer_list<int> axes);

    const char* obstacle_ = nullptr;
    tilewise_tensor q_{}, k_{}, v_{}, out_{}, mask_{}, slopes_{}, sinks_{};
    std::vector<float> slope_values_;
    std::optional<CellLists> cell_lists_;
    tilewise_attention_desc desc_{};
};

}  // namespace tilewise::ggml
