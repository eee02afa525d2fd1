// Any one op, and the tensors that it names.
#pragma once

#include <concepts>
#include <variant>

#include "core/append.h"
#include "core/attention.h"
#include "core/matmul.h"
#include "core/merge.h"

namespace tilewise {

using OpRef = std::variant<const Attention*, const Append*, const Merge*, const Matmul*>;

enum class Access { read, write };

// Calls visit(name, tensor, access) for each of an op's tensors but the indices, which are always on the
// host.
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
    } else {
        std::visit([&](auto* one) { for_each_tensor(*one, visit); }, op);
    }
}

}  // namespace tilewise
