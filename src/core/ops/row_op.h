// The small ops that complete a decoder layer: their one description, and their definition. tilewise.h
// defines the fields.
#pragma once

#include "core/checks.h"
#include "core/threads.h"

namespace tilewise {

struct RowOp {
    // The last three are activation(first) * second.
    enum class Kind { rms_norm, add, mul, silu, gelu };

    Kind kind = Kind::add;
    Tensor first;
    std::optional<Tensor> second;  // only the norm may lack it
    Tensor out;
    float epsilon = 0;

    int64_t rows() const { return out.shape[0] * out.shape[1] * out.shape[2]; }

    // Those of the first and the second in the C API.
    std::array<std::string_view, 2> names() const {
        if (kind == Kind::rms_norm) return {"x", "weights"};
        if (kind == Kind::add) return {"a", "b"};
        return {"gate", "up"};
    }
};

// Throws InvalidArgument.
void check(const RowOp& op);

// In host memory.
void compute_rows(const RowOp& op, const Threads& threads);

}  // namespace tilewise
