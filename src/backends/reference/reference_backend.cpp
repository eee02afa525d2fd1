#include "backends/reference/reference_backend.h"

#include "core/exact_row.h"

namespace tilewise {

Report ReferenceBackend::run(const Attention& op, const RunOptions& options) {
    options.threads.parallel_ranges(op.rows(), 1, [&](int64_t first, int64_t end) {
        for (int64_t row = first; row < end; ++row) write_exact_row(op, op.row_index(row));
    });
    return {};
}

}  // namespace tilewise
