// The description of a merge of partial attention results, and its definition. tilewise.h defines the fields.
#pragma once

#include <vector>

#include "core/checks.h"
#include "core/threads.h"

namespace tilewise {

struct Merge {
    struct Part {
        Tensor out, lse;
    };

    std::vector<Part> parts;
    Tensor out;
    std::optional<Tensor> lse;
};

// Throws InvalidArgument.
void check(const Merge& op);

// In host memory.
void merge_rows(const Merge& op, const Threads& threads);

}  // namespace tilewise
