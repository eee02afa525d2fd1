// Any one op, and the tensors that it names.
#pragma once

#include <concepts>
#include <variant>

#include "core/ops/append.h"
#include "core/ops/attention.h"
#include "core/ops/matmul.h"
#include "core/ops/merge.h"
#include "core/ops/row_op.h"

namespace tilewise {

using Operation = std::variant<Attention, Append, Merge, Matmul, RowOp>;
using OpRef = std::variant<const Attention*, const Append*, const Merge*, const Matmul*, const RowOp*>;

OpRef ref_to(const Operation& op);
Operation copy_of(OpRef op);

// Null if it is of another kind.
template <class Kind>
const Kind* as(OpRef op) {
    const auto* found = std::get_if<const Kind*>(&op);
    return found != nullptr ? *found : nullptr;
}

// The batch that its shapes suggest. The small ops tell nothing, since a row of theirs may be a head, and
// give 0.
int64_t tokens_of(OpRef op);

// Those that it has. Their contents may change from run to run, so `check_indices` checks again what follows
// from them.
std::vector<Named> indices_of(OpRef op);
void check_indices(OpRef op);

// Only CUDA takes such indices. Its kernels check them.
bool has_device_indices(OpRef op);

enum class Access { read, write };

// Calls visit(name, tensor, access) for each of an op's tensors but the indices.
template <class AnyOp, class Visit>
void for_each_tensor(AnyOp& op, Visit visit) {
    const auto each = [&](std::string_view name, auto& tensor, Access access = Access::read) {
        if constexpr (requires { *tensor; }) {
            if (tensor) visit(name, *tensor, access);
        } else {
            visit(name, tensor, access);
        }
    };
    using Plain = std::remove_const_t<AnyOp>;
    if constexpr (std::same_as<Plain, Attention>) {
        each("q", op.q);
        each("k", op.k);
        each("v", op.v);
        each("qv", op.qv);
        each("mask", op.mask);
        each("mask_scales", op.mask_scales);
        each("alibi_slopes", op.alibi_slopes);
        each("sinks", op.sinks);
        each("q_descales", op.q_descales);
        each("k_descales", op.k_descales);
        each("v_descales", op.v_descales);
        each("out", op.out, Access::write);
        each("lse", op.lse, Access::write);
    } else if constexpr (std::same_as<Plain, Append>) {
        each("k", op.k);
        each("v", op.v);
        each("k_descales", op.k_descales);
        each("v_descales", op.v_descales);
        each("rotary_cos", op.rotary_cos);
        each("rotary_sin", op.rotary_sin);
        each("k_cache", op.k_cache, Access::write);
        each("v_cache", op.v_cache, Access::write);
    } else if constexpr (std::same_as<Plain, Merge>) {
        for (auto& part : op.parts) {
            each("partial_outs", part.out);
            each("partial_lses", part.lse);
        }
        each("out", op.out, Access::write);
        each("lse", op.lse, Access::write);
    } else if constexpr (std::same_as<Plain, Matmul>) {
        each("weights", op.weights);
        each("x", op.x);
        each("out", op.out, Access::write);
    } else if constexpr (std::same_as<Plain, RowOp>) {
        each(op.names()[0], op.first);
        each(op.names()[1], op.second);
        each("out", op.out, Access::write);
    } else if constexpr (std::same_as<Plain, Operation>) {
        std::visit([&](auto& one) { for_each_tensor(one, visit); }, op);
    } else {
        std::visit([&](auto* one) { for_each_tensor(*one, visit); }, op);
    }
}

}  // namespace tilewise
