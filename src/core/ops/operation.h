// Any one op. Each question here is answered by the op's own definition; see definition.h.
#pragma once

#include <variant>

#include "core/ops/append.h"
#include "core/ops/attention.h"
#include "core/ops/matmul.h"
#include "core/ops/merge.h"
#include "core/ops/row_op.h"

namespace tilewise {

template <OpDefinition... Kinds>
struct OpList {
    using Value = std::variant<Kinds...>;
    using Pointer = std::variant<const Kinds*...>;
};
using Ops = OpList<Attention, Append, Merge, Matmul, RowOp>;

using Operation = Ops::Value;
using OpRef = Ops::Pointer;

OpRef ref_to(const Operation& op);
Operation copy_of(OpRef op);

// Null if it is of another kind.
template <class Kind>
const Kind* as(OpRef op) {
    const auto* found = std::get_if<const Kind*>(&op);
    return found != nullptr ? *found : nullptr;
}

OpName name_of(OpRef op);
int64_t tokens_of(OpRef op);
const Tensor* anchor_of(OpRef op);
Offload offload_of(OpRef op);
Reuse reuse_of(OpRef op);  // its indices must be on the host

// Those that it has. Their contents may change from run to run, so `check_indices` checks again what follows
// from them.
std::vector<Named> indices_of(OpRef op);
void check_indices(OpRef op);
bool has_device_indices(OpRef op);

// Calls visit(name, tensor, access) for each tensor that an op has, but the indices.
template <class AnyOp, class Visit>
void for_each_tensor(AnyOp& op, Visit visit) {
    using Plain = std::remove_const_t<AnyOp>;
    if constexpr (std::same_as<Plain, Operation>) {
        std::visit([&](auto& one) { for_each_tensor(one, visit); }, op);
    } else if constexpr (std::same_as<Plain, OpRef>) {
        std::visit([&](auto* one) { for_each_tensor(*one, visit); }, op);
    } else {
        Plain::visit_tensors(op, [&](std::string_view name, auto& tensor, Access access) {
            if constexpr (requires { *tensor; }) {
                if (tensor) visit(name, *tensor, access);
            } else {
                visit(name, tensor, access);
            }
        });
    }
}

}  // namespace tilewise
