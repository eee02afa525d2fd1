#include "backends/backend.h"

namespace tilewise {

int64_t Run::batch() const {
    if (batch_hint != kUnknownBatch) return batch_hint;
    int64_t maximum = 0;
    for (const Task& task : tasks) maximum = std::max(maximum, tokens_of(task.op));
    return maximum;
}

void Backend::compute(const Run& run) {
    for (Task& task : run.tasks) {
        if (const auto* op = as<Attention>(task.op))
            task.report = this->run(*op, {run.threads, task.techniques});
        if (const auto* op = as<Append>(task.op)) append(*op, run.threads);
        if (const auto* op = as<Merge>(task.op)) merge(*op, run.threads);
        if (const auto* op = as<Matmul>(task.op)) multiply(*op, run.threads);
        if (const auto* op = as<RowOp>(task.op)) apply(*op, run.threads);
    }
}

}  // namespace tilewise
