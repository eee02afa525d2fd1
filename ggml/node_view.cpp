#include "node_view.h"

#include <algorithm>
#include <string_view>

#include "host.h"

namespace tilewise::ggml {
namespace {

constexpr std::pair<std::string_view, tilewise_type> kTypeNames[]{
    {"f32", TILEWISE_F32},       {"f16", TILEWISE_F16},   {"bf16", TILEWISE_BF16},   {"q8_0", TILEWISE_Q8_0},
    {"q4_0", TILEWISE_Q4_0},     {"q4_1", TILEWISE_Q4_1}, {"q5_0", TILEWISE_Q5_0},   {"q5_1", TILEWISE_Q5_1},
    {"iq4_nl", TILEWISE_IQ4_NL}, {"i32", TILEWISE_I32},   {"mxfp4", TILEWISE_MXFP4}, {"q4_K", TILEWISE_Q4_K},
    {"q5_K", TILEWISE_Q5_K},     {"q6_K", TILEWISE_Q6_K}};

}  // namespace

tilewise_tensor view_of(const Node& node, std::initializer_list<int> axes) {
    tilewise_tensor tensor{};
    tensor.struct_size = sizeof tensor;
    tensor.data = node.data;
    const std::string_view name = host().type_name(node.type);
    for (const auto& [known, type] : kTypeNames) {
        if (known == name) tensor.type = type;
    }
    for (const int axis : axes) {
        tensor.shape[tensor.rank] = node.lengths[axis];
        tensor.strides[tensor.rank++] = static_cast<int64_t>(node.strides[axis]);
    }
    return tensor;
}

bool uses_newer_feature(const Node& node, int known_sources, int known_parameters) {
    const auto is_set = [](auto value) { return value != decltype(value){}; };
    return std::any_of(node.sources.begin() + known_sources, node.sources.end(), is_set) ||
           std::any_of(node.parameters.begin() + known_parameters, node.parameters.end(), is_set);
}

}  // namespace tilewise::ggml
