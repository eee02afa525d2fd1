// A MUL_MAT or MUL_MAT_ID node as a tilewise description. Nothing is copied.
#pragma once

#include "node_view.h"

namespace tilewise::ggml {

class ProductNode {
public:
    ProductNode(const Node& node, bool has_experts);
    ProductNode(const ProductNode&) = delete;
    ProductNode& operator=(const ProductNode&) = delete;
    ~ProductNode() = default;

    // Whether the description says all that the node does, and has quantized weights. ggml is as fast with
    // float ones.
    bool suits_plugin() const { return suits_plugin_; }
    const tilewise_matmul_desc& desc() const { return desc_; }

private:
    bool suits_plugin_ = false;
    tilewise_tensor weights_{}, x_{}, out_{}, experts_{};
    tilewise_matmul_desc desc_{sizeof desc_, &weights_, &x_, &out_};
};

}  // namespace tilewise::ggml
