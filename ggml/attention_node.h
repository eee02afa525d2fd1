// A FLASH_ATTN_EXT node as a tilewise description. Nothing is copied.
#pragma once

#include <tilewise/tilewise.h>

#include <string_view>
#include <vector>

#include "abi.h"

namespace tilewise::ggml {

struct TypeName {
    std::string_view name;
    tilewise_type type;
};

inline constexpr std::array<TypeName, 9> kTypeNames{{{"f32", TILEWISE_F32},
                                                     {"f16", TILEWISE_F16},
                                                     {"bf16", TILEWISE_BF16},
                                                     {"q8_0", TILEWISE_Q8_0},
                                                     {"q4_0", TILEWISE_Q4_0},
                                                     {"q4_1", TILEWISE_Q4_1},
                                                     {"q5_0", TILEWISE_Q5_0},
                                                     {"q5_1", TILEWISE_Q5_1},
                                                     {"iq4_nl", TILEWISE_IQ4_NL}}};

class AttentionNode {
public:
    explicit AttentionNode(const Node& node);
    AttentionNode(const AttentionNode&) = delete;
    AttentionNode& operator=(const AttentionNode&) = delete;
    ~AttentionNode() = default;

    // Null if the description says all that the node does. Otherwise, what it cannot say.
    const char* obstacle() const { return obstacle_; }
    const tilewise_attention_desc* desc() const { return &desc_; }

private:
    tilewise_tensor view(const Node& node, std::initializer_list<int> axes);

    const char* obstacle_ = nullptr;
    tilewise_tensor q_{}, k_{}, v_{}, out_{}, mask_{}, slopes_{}, sinks_{};
    std::vector<float> slope_values_;
    tilewise_attention_desc desc_{};
};

}  // namespace tilewise::ggml
