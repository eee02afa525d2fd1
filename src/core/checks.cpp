#include "core/checks.h"

#include "core/error.h"

namespace tilewise {
namespace {

std::string describe(const Expected& expected) {
    return text(expected.axes, " = ", shape_text({.rank = expected.rank, .shape = expected.shape}));
}

}  // namespace

void require_at_most(std::string_view name, int64_t count, std::string_view what, int64_t limit) {
    if (count > limit) reject(name, ": it has ", count, " ", what, ", but the limit is ", limit);
}

void require_data(std::string_view name, const Tensor& tensor) {
    if (tensor.data == nullptr && !tensor.empty()) reject(name, ": its data is null");
}

void require_shape(std::string_view name, const Tensor& tensor, const Expected& expected) {
    if (tensor.rank != expected.rank || tensor.shape != expected.shape) {
        reject(name, ": its shape is ", shape_text(tensor), " but must be ", describe(expected));
    }
}

void require_broadcast(std::string_view name, const Tensor& tensor, const Expected& expected) {
    bool fits = tensor.rank <= expected.rank;
    for (int axis = 0; axis < kMaxRank; ++axis) {
        fits = fits && (tensor.shape[axis] == 1 || tensor.shape[axis] == expected.shape[axis]);
    }
    if (!fits)
        reject(name, ": its shape ", shape_text(tensor), " does not broadcast to ", describe(expected));
}

void require_float(std::string_view name, const Tensor& tensor) {
    if (!is_float(tensor.format)) {
        reject(name, ": its type must be f32, f16 or bf16, not ", info(tensor.format).name);
    }
}

void require_cache(std::string_view name, const Tensor& tensor) {
    if (tensor.rank != 4) {
        reject(name, ": its shape is ", shape_text(tensor), " but must be (batch, tokens, heads, head size)");
    }
    if (!has(tensor.format, trait::kCache)) reject(name, ": its type cannot be ", info(tensor.format).name);
    if (tensor.shape[3] < 1 || tensor.shape[3] > kMaxHeadSize) {
        reject(name, ": the head size must be 1 to ", kMaxHeadSize, ", not ", tensor.shape[3]);
    }
    require_at_most(name, tensor.shape[2], "heads", kMaxHeads);
}

void require_tokens(std::string_view name, const Tensor& tensor) {
    require_cache(name, tensor);
    if (!has(tensor.format, trait::kQuery)) require_float(name, tensor);
    const int64_t tokens = tensor.shape[0] * tensor.shape[1];
    require_at_most(name, tokens, "tokens", kMaxTokens);
    require_at_most(name, tokens * tensor.shape[2], "rows (tokens times heads)", kMaxRows);
}

void require_indices(std::string_view name, const Tensor& tensor) {
    if (!is_index(tensor.format))
        reject(name, ": its type must be i32 or i64, not ", info(tensor.format).name);
    require_data(name, tensor);
}

void require_per_head(std::string_view name, const std::optional<Tensor>& tensor, int64_t batches,
                      int64_t heads) {
    if (!tensor) return;
    require_float(name, *tensor);
    require_broadcast(name, *tensor, {"(batch, heads)", 2, {1, 1, batches, heads}});
}

void require_result(std::string_view out_name, const Tensor& out, std::string_view lse_name,
                    const std::optional<Tensor>& lse, const Shape& shape) {
    require_float(out_name, out);
    require_shape(out_name, out, {"(batch, queries, heads, value size)", 4, shape});
    if (!lse) return;
    if (lse->format != Format::f32) reject(lse_name, ": its type must be f32, not ", info(lse->format).name);
    require_shape(lse_name, *lse, {"(batch, heads, queries)", 3, {1, shape[0], shape[2], shape[1]}});
}

void require_memory(std::initializer_list<Named> outputs, std::initializer_list<Named> inputs) {
    for (const Named& output : outputs) {
        if (output.tensor == nullptr) continue;
        require_data(output.name, *output.tensor);
        if (may_overlap_itself(*output.tensor)) reject(output.name, ": its strides make values overlap");
        for (const auto& others : {outputs, inputs}) {
            for (const Named& other : others) {
                if (other.tensor == nullptr || &other == &output) continue;
                require_data(other.name, *other.tensor);
                if (may_overlap(*output.tensor, *other.tensor))
                    reject(output.name, ": its memory overlaps that of ", other.name);
            }
        }
    }
}

}  // namespace tilewise
