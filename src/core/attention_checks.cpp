#include <cmath>

#include "core/attention.h"
#include "core/error.h"

namespace tilewise {
namespace {

// What an argument's shape must be, and the words for its axes.
struct Expected {
    std::string_view axes;
    int rank;
    Shape shape;

    std::string describe() const { return text(axes, " = ", shape_text({.rank = rank, .shape = shape})); }
};

void require_shape(std::string_view name, const Tensor& tensor, const Expected& expected) {
    if (tensor.rank != expected.rank || tensor.shape != expected.shape) {
        reject(name, ": its shape is ", shape_text(tensor), " but must be ", expected.describe());
    }
}

void require_broadcast(std::string_view name, const Tensor& tensor, const Expected& expected) {
    bool fits = tensor.rank <= expected.rank;
    for (int axis = 0; axis < kMaxRank; ++axis) {
        fits = fits && (tensor.shape[axis] == 1 || tensor.shape[axis] == expected.shape[axis]);
    }
    if (!fits)
        reject(name, ": its shape ", shape_text(tensor), " does not broadcast to ", expected.describe());
}

void require_float(std::string_view name, const Tensor& tensor) {
    if (!is_float(tensor.format)) {
        reject(name, ": its type must be f32, f16 or bf16, not ", info(tensor.format).name);
    }
}

void check_operand(std::string_view name, const Tensor& tensor) {
    if (tensor.rank != 4) {
        reject(name, ": its shape is ", shape_text(tensor), " but must be (batch, tokens, heads, head size)");
    }
    if (tensor.format == Format::boolean) reject(name, ": its type cannot be bool");
    if (tensor.shape[3] < 1 || tensor.shape[3] > kMaxHeadSize) {
        reject(name, ": the head size must be 1 to ", kMaxHeadSize, ", not ", tensor.shape[3]);
    }
}

void check_operands(const Attention& op) {
    check_operand("q", op.q);
    check_operand("k", op.k);
    check_operand("v", op.v);
    require_float("q", op.q);
    require_shape("k", op.k,
                  {"(q's batch, keys, kv_heads, q's head size)",
                   4,
                   {op.batches(), op.keys(), op.kv_heads(), op.q.shape[3]}});
    require_shape("v", op.v,
                  {"(q's batch, k's keys, k's heads, value size)",
                   4,
                   {op.batches(), op.keys(), op.kv_heads(), op.value_size()}});
    if (op.heads() > 0 && (op.kv_heads() == 0 || op.heads() % op.kv_heads() != 0)) {
        reject("k: its ", op.kv_heads(), " heads do not divide q's ", op.heads());
    }
}

void check_outputs(const Attention& op) {
    require_float("out", op.out);
    require_shape("out", op.out,
                  {"(batch, queries, heads, value size)",
                   4,
                   {op.batches(), op.queries(), op.heads(), op.value_size()}});
    if (may_overlap_itself(op.out)) reject("out: its strides make values overlap");
    if (!op.lse) return;
    if (op.lse->format != Format::f32) reject("lse: its type must be f32, not ", info(op.lse->format).name);
    require_shape("lse", *op.lse,
                  {"(batch, heads, queries)", 3, {1, op.batches(), op.heads(), op.queries()}});
    if (may_overlap_itself(*op.lse)) reject("lse: its strides make values overlap");
}

void check_biases(const Attention& op) {
    if (op.mask) {
        if (info(op.mask->format).quantized()) {
            reject("mask: its type must be f32, f16, bf16 or bool, not ", info(op.mask->format).name);
        }
        require_broadcast(
            "mask", *op.mask,
            {"(batch, heads, queries, keys)", 4, {op.batches(), op.heads(), op.queries(), op.keys()}});
    }
    if (op.mask_scales && !(op.mask && is_float(op.mask->format))) {
        reject("mask_scales: there is no additive mask to scale");
    }
    const auto check_per_head = [&](std::string_view name, const std::optional<Tensor>& tensor) {
        if (!tensor) return;
        require_float(name, *tensor);
        require_broadcast(name, *tensor, {"(batch, heads)", 2, {1, 1, op.batches(), op.heads()}});
    };
    check_per_head("mask_scales", op.mask_scales);
    check_per_head("alibi_slopes", op.alibi_slopes);
    check_per_head("sinks", op.sinks);
}

void check_numbers(const Attention& op) {
    if (!std::isfinite(op.scale)) reject("scale: must be finite, not ", op.scale);
    if (!std::isfinite(op.softcap) || op.softcap < 0) {
        reject("softcap: must be finite and not negative, not ", op.softcap);
    }
    const auto check_rule = [](std::string_view name, int64_t value) {
        if (value < 0) reject(name, ": must be positive, or 0 for none, not ", value);
    };
    check_rule("window_left", op.rules.window_left);
    check_rule("window_right", op.rules.window_right);
    check_rule("chunk", op.rules.chunk);
}

}  // namespace

void check_description(const Attention& op) {
    check_operands(op);
    check_outputs(op);
    check_biases(op);
    check_numbers(op);
}

void check_memory(const Attention& op) {
    const auto check = [&](std::string_view name, const Tensor& tensor) {
        if (tensor.data == nullptr && !tensor.empty()) reject(name, ": its data is null");
        if (&tensor == &op.out) return;
        if (may_overlap(tensor, op.out)) reject("out: its memory overlaps that of ", name);
        if (op.lse && &tensor != &*op.lse && may_overlap(tensor, *op.lse)) {
            reject("lse: its memory overlaps that of ", name);
        }
    };
    check("out", op.out);
    if (op.lse) check("lse", *op.lse);
    check("q", op.q);
    check("k", op.k);
    check("v", op.v);
    if (op.mask) check("mask", *op.mask);
    if (op.mask_scales) check("mask_scales", *op.mask_scales);
    if (op.alibi_slopes) check("alibi_slopes", *op.alibi_slopes);
    if (op.sinks) check("sinks", *op.sinks);
}

}  // namespace tilewise
