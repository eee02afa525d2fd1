// A description of each op, which is right unless the caller slips.
#pragma once

#include <array>

#include "caller.h"

namespace tilewise::fuzz {

template <class Description>
struct Drawn {
    Description desc;
    double work;  // at least its multiply-adds
};

struct DrawnAttention : Drawn<tilewise_attention_desc> {
    // The same with other queries, outputs and terms, as a plan's next layer may have.
    tilewise_attention_desc next_layer;
};

DrawnAttention draw_attention(Caller& caller);
Drawn<tilewise_append_desc> draw_append(Caller& caller);
Drawn<tilewise_matmul_desc> draw_matmul(Caller& caller);
Drawn<tilewise_rms_norm_desc> draw_rms_norm(Caller& caller);
Drawn<tilewise_add_desc> draw_add(Caller& caller);
Drawn<tilewise_gate_desc> draw_gate(Caller& caller);

// The lists hold the parts, and must last as long.
using PartLists = std::array<std::vector<const tilewise_tensor*>, 2>;
Drawn<tilewise_merge_desc> draw_merge(Caller& caller, PartLists& lists);

}  // namespace tilewise::fuzz
