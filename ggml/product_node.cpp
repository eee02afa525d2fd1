#include "product_node.h"

#include <algorithm>

namespace tilewise::ggml {
namespace {

enum ProductSource { kWeights, kX, kExperts };

// The one parameter is a least precision of the sums, which float32 meets.
constexpr int kProductParameters = 1;

// Those that have been timed against ggml's.
constexpr std::array kTakenTypes{TILEWISE_Q8_0, TILEWISE_Q4_0, TILEWISE_Q5_0, TILEWISE_MXFP4,
                                 TILEWISE_Q4_K, TILEWISE_Q5_K, TILEWISE_Q6_K};

// One matrix serves every batch, so their tokens can be one axis if they are evenly spaced.
bool join_batches(const Node& node, tilewise_tensor& tokens) {
    for (const int axis : {2, 3}) {
        const auto stride = static_cast<int64_t>(node.strides[axis]);
        if (node.lengths[axis] == 1) continue;
        if (tokens.shape[0] == 1) tokens.strides[0] = stride;
        if (stride != tokens.shape[0] * tokens.strides[0]) return false;
        tokens.shape[0] *= node.lengths[axis];
    }
    return true;
}

}  // namespace

ProductNode::ProductNode(const Node& node, bool has_experts) {
    const Node& weights = *node.sources[kWeights];
    const Node& x = *node.sources[kX];
    bool shapes_fit = false;
    if (has_experts) {
        weights_ = view_of(weights, {2, 1, 0});
        x_ = view_of(x, {2, 1, 0});
        out_ = view_of(node, {2, 1, 0});
        desc_.experts = &(experts_ = view_of(*node.sources[kExperts], {1, 0}));
        shapes_fit = x.lengths[3] == 1 && (x.lengths[1] == 1 || x.lengths[1] == node.lengths[1]);
    } else {
        weights_ = view_of(weights, {1, 0});
        x_ = view_of(x, {1, 0});
        out_ = view_of(node, {1, 0});
        shapes_fit = weights.lengths[2] == 1 && join_batches(x, x_) && join_batches(node, out_);
    }
    suits_plugin_ = shapes_fit && weights.lengths[3] == 1 && x_.type == TILEWISE_F32 &&
                    out_.type == TILEWISE_F32 &&
                    std::find(kTakenTypes.begin(), kTakenTypes.end(), weights_.type) != kTakenTypes.end() &&
                    !uses_newer_feature(node, has_experts ? kExperts + 1 : kExperts, kProductParameters);
}

}  // namespace tilewise::ggml
