#include "common/attention_node.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/engine.h"
#include "common/host.h"

namespace tilewise::ggml {
namespace {

enum Source { kQ, kK, kV, kMask, kSinks, kCellLists, kKnownSources };

// The precision is a least one, which float32 always meets. The bound on visible keys is only a hint.
enum Parameter { kScale, kMaxBias, kSoftcap, kPrecision, kMaxVisibleKeys, kKnownParameters };

// ALiBi's geometric slopes. Heads past the last power of two take the places half way between.
std::vector<float> alibi_slopes(int64_t heads, float max_bias) {
    const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
    std::vector<float> slopes(heads);
    for (int64_t head = 0; head < heads; ++head) {
        const double step =
            head < whole ? static_cast<double>(head + 1) : static_cast<double>(head - whole) + 0.5;
        slopes[head] = static_cast<float>(std::exp2(-max_bias * step / static_cast<double>(whole)));
    }
    return slopes;
}

}  // namespace

tilewise_tensor AttentionNode::view(const Node& node, std::initializer_list<int> axes) {
    const tilewise_tensor tensor = view_of(node, axes);
    if (tensor.type == 0) obstacle_ = "a type that tilewise does not read";
    return tensor;
}

AttentionNode::AttentionNode(const Node& node) {
    if (uses_newer_feature(node, host().has_cell_lists ? kKnownSources : kCellLists, kKnownParameters))
        obstacle_ = "a feature of a newer ggml";
    const auto parameter = [&](Parameter index) { return std::bit_cast<float>(node.parameters[index]); };
    desc_.struct_size = sizeof desc_;
    desc_.scale = parameter(kScale);
    desc_.softcap = parameter(kSoftcap);
    if (desc_.scale == 0) obstacle_ = "a scale of zero";

    desc_.q = &(q_ = view(*node.sources[kQ], {3, 1, 2, 0}));
    desc_.k = &(k_ = view(*node.sources[kK], {3, 1, 2, 0}));
    desc_.v = &(v_ = view(*node.sources[kV], {3, 1, 2, 0}));
    desc_.out = &(out_ = view(node, {3, 2, 1, 0}));
    if (node.sources[kSinks] != nullptr) desc_.sinks = &(sinks_ = view(*node.sources[kSinks], {0}));
    if (node.sources[kCellLists] != nullptr && obstacle_ == nullptr)
        desc_.key_sequences = cell_lists_.emplace(*node.sources[kCellLists]).sequences();
    if (node.sources[kMask] == nullptr) return;

    desc_.mask = &(mask_ = view(*node.sources[kMask], {3, 2, 1, 0}));
    mask_.shape[2] = std::min(mask_.shape[2], q_.shape[1]);  // a host may pad its rows
    if (parameter(kMaxBias) > 0) {
        slope_values_ = alibi_slopes(q_.shape[2], parameter(kMaxBias));
        desc_.mask_scales = &(slopes_ = dense_tensor(slope_values_.data(), TILEWISE_F32, {q_.shape[2]}));
    }
}

}  // namespace tilewise::ggml
