#include "common/node_view.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <string_view>

#include "common/host.h"

namespace tilewise::ggml {
namespace {

template <class Meaning>
using Named = std::pair<std::string_view, Meaning>;

constexpr Named<NodeKind> kKindNames[]{
    {"NONE", NodeKind::leaf},        {"FLASH_ATTN_EXT", NodeKind::attention},
    {"MUL_MAT", NodeKind::matmul},   {"MUL_MAT_ID", NodeKind::expert_matmul},
    {"SOFT_MAX", NodeKind::softmax}, {"GET_ROWS", NodeKind::row_lookup}};

constexpr Named<int32_t> kTypeNames[]{
    {"f32", TILEWISE_F32},   {"f16", TILEWISE_F16},     {"bf16", TILEWISE_BF16},
    {"q8_0", TILEWISE_Q8_0}, {"q4_0", TILEWISE_Q4_0},   {"q4_1", TILEWISE_Q4_1},
    {"q5_0", TILEWISE_Q5_0}, {"q5_1", TILEWISE_Q5_1},   {"iq4_nl", TILEWISE_IQ4_NL},
    {"i32", TILEWISE_I32},   {"mxfp4", TILEWISE_MXFP4}, {"q4_K", TILEWISE_Q4_K},
    {"q5_K", TILEWISE_Q5_K}, {"q6_K", TILEWISE_Q6_K},   {"f8_e4m3", TILEWISE_F8_E4M3}};

// Every node of every step is looked up, so each of the host's numbers is found by its name only once.
template <class Meaning>
Meaning meaning_of(int32_t number, const char* (*name_of)(int32_t), std::span<const Named<Meaning>> names) {
    static std::array<std::atomic<int>, 256> one_more{};  // zero until it is known
    if (number < 0 || number >= std::ssize(one_more)) return {};
    if (one_more[number] == 0) {
        const auto found = std::ranges::find(names, name_of(number), &Named<Meaning>::first);
        one_more[number] = 1 + (found != names.end() ? static_cast<int>(found->second) : 0);
    }
    return static_cast<Meaning>(one_more[number] - 1);
}

}  // namespace

NodeKind kind_of(const Node& node) { return meaning_of<NodeKind>(node.op, host().op_name, kKindNames); }

int32_t type_of(const Node& node) { return meaning_of<int32_t>(node.type, host().type_name, kTypeNames); }

tilewise_tensor view_of(const Node& node, std::initializer_list<int> axes) {
    tilewise_tensor tensor{};
    tensor.struct_size = sizeof tensor;
    tensor.data = node.data;
    tensor.type = type_of(node);
    tensor.allows_zero_strides = 1;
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
