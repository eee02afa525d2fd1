// Runs a matmul: prepares the inputs once, groups the tokens by matrix, and deals out the outputs.
#pragma once

#include <vector>

#include "backends/cpu/matmul_job.h"
#include "core/threads.h"

namespace tilewise::cpu {

class MatmulDriver {
public:
    explicit MatmulDriver(const MatmulKernels& kernels) : kernels_(kernels) {}

    // Returns the bytes of the workspace that it needed.
    int64_t run(const Matmul& op, const Threads& threads, ScratchBuffer& workspace);

private:
    // Tokens that go through one matrix together.
    struct Group {
        int64_t matrix;
        std::span<const TokenRow> tokens;
    };

    void group_tokens(const Matmul& op, const std::byte* prepared, int64_t row_bytes);

    const MatmulKernels& kernels_;
    std::vector<RowOfMatrix> rows_by_matrix_;
    std::vector<TokenRow> tokens_;
    std::vector<Group> groups_;
};

}  // namespace tilewise::cpu
