#include "backends/cuda/ops.h"

namespace tilewise::cuda {

void encode(const Merge& op, Queue& queue) {
    if (op.out.empty()) return;
    Output out(queue, op.out);
    Output lse(queue, op.lse);
    const auto [batches, tokens, heads, size] = op.out.shape;
    jobs::Merge job{.result = {out.view(), lse.view()},
                    .count = narrow(std::ssize(op.parts)),
                    .batches = narrow(batches),
                    .tokens = narrow(tokens),
                    .heads = narrow(heads)};
    jobs::Part* parts = job.own_parts;
    if (job.count > jobs::Merge::kOwnParts) {
        const auto bytes = static_cast<int64_t>(op.parts.size() * sizeof(jobs::Part));
        const Place table = queue.staging().take(bytes);
        queue.uploads().add(table, bytes);
        parts = reinterpret_cast<jobs::Part*>(table.host);
        job.more_parts = reinterpret_cast<const jobs::Part*>(table.device);
    }
    for (const Merge::Part& part : op.parts)
        *parts++ = {input_view(queue, part.out), input_view(queue, part.lse)};
    queue.launch({"merge"}, job, ceil_div(batches * tokens * heads * ceil_div(size, 8), kOpThreads));
    out.deliver();
    lse.deliver();
}

}  // namespace tilewise::cuda
