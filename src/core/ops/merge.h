// The description of a merge of partial attention results, and its definition. tilewise.h defines the fields.
#pragma once

#include <vector>

#include "core/ops/definition.h"
#include "core/threads.h"

namespace tilewise {

struct Merge {
    struct Part {
        Tensor out, lse;
    };

    std::vector<Part> parts;
    Tensor out;
    std::optional<Tensor> lse;

    static OpName name() { return {Op::attention, "merge"}; }
    static void visit_tensors(auto& op, auto visit) {
        for (auto& part : op.parts) {
            visit("partial_outs", part.out, Access::read);
            visit("partial_lses", part.lse, Access::read);
        }
        visit("out", op.out, Access::write);
        visit("lse", op.lse, Access::write);
    }
    static void visit_indices(auto /*visit*/) {}
    static int64_t token_count() { return 0; }
    static const Tensor* anchor() { return nullptr; }
    static constexpr Offload kOffload = Offload::with_inputs;
};

// Throws InvalidArgument.
void check(const Merge& op);

// In host memory.
void compute_rows(const Merge& op, const Threads& threads);

}  // namespace tilewise
