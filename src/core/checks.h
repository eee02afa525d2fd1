// Checks that every op's description needs. Each throws InvalidArgument, starting with the argument's name.
#pragma once

#include <initializer_list>

#include "core/tensor.h"

namespace tilewise {

// What an argument's shape must be, and the words for its axes.
struct Expected {
    std::string_view axes;
    int rank;
    Shape shape;
};

// `what` is a plural, such as "heads".
void require_at_most(std::string_view name, int64_t count, std::string_view what, int64_t limit);

void require_data(std::string_view name, const Tensor& tensor);
void require_shape(std::string_view name, const Tensor& tensor, const Expected& expected);
void require_broadcast(std::string_view name, const Tensor& tensor, const Expected& expected);
void require_float(std::string_view name, const Tensor& tensor);

// Its values are read while the description is checked, so its data must be there.
void require_indices(std::string_view name, const Tensor& tensor);

// (rows, slots, heads, size), of any type that a cache may have.
void require_cache(std::string_view name, const Tensor& tensor);

// The same, but not in blocks.
void require_tokens(std::string_view name, const Tensor& tensor);

// A float for each sequence and head, if present.
void require_per_head(std::string_view name, const std::optional<Tensor>& tensor, int64_t batches,
                      int64_t heads);

// A float `out` of this shape, and an f32 `lse` to match, if present.
void require_result(std::string_view out_name, const Tensor& out, std::string_view lse_name,
                    const std::optional<Tensor>& lse, const Shape& shape);

struct Named {
    Named(std::string_view its_name, const Tensor& given) : name(its_name), tensor(&given) {}
    Named(std::string_view its_name, const std::optional<Tensor>& given)
        : name(its_name), tensor(given ? &*given : nullptr) {}

    std::string_view name;
    const Tensor* tensor;
};

// Every tensor has data, and no output shares a byte with itself, another output or an input.
void require_memory(std::initializer_list<Named> outputs, std::initializer_list<Named> inputs);

}  // namespace tilewise
