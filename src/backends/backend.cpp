#include "backends/backend.h"

namespace tilewise {

int64_t Run::batch() const {
    if (batch_hint != kUnknownBatch) return batch_hint;
    int64_t maximum = 0;
    for (const Task& task : tasks) maximum = std::max(maximum, tokens_of(task.op));
    return maximum;
}

Report run_one(Backend& backend, OpRef op, const RunOptions& options) {
    Task task{op, options.techniques};
    backend.compute({.tasks = {&task, 1}, .threads = options.threads, .batch_hint = kNeverReplayed});
    return task.report;
}

}  // namespace tilewise
