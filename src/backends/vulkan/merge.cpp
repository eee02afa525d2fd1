#include "backends/vulkan/ops.h"
#include "backends/vulkan/views.h"

namespace tilewise::vulkan {

void encode(const Merge& op, Stream& stream) {
    if (op.out.empty()) return;
    Output out(stream, op.out);
    std::optional<Output> lse;
    if (op.lse) lse.emplace(stream, *op.lse);
    const jobs::Part result{out.view(), lse ? lse->view() : jobs::View{}};

    // Mesa's software driver reads through one entry past a loop's end, so that must point at something.
    const auto [parts, address] = stream.table<jobs::Part>(std::ssize(op.parts) + 1);
    for (size_t index = 0; const Merge::Part& part : op.parts)
        parts[index++] = {input_view(stream.staging(), part.out), input_view(stream.staging(), part.lse)};
    parts.back() = {{.address = address}, {.address = address}};

    const auto [batches, tokens, heads, size] = op.out.shape;
    const jobs::Merge job{.result = result,
                          .parts = address,
                          .count = word(op.parts.size()),
                          .tokens = word(tokens),
                          .heads = word(heads)};
    constexpr double kPartCost = 0x1p14;
    stream.dispatch(Shader::merge, {}, stream.send(job),
                    {batches * tokens * heads * ceil_div(size, jobs::kThreads), kPartCost * (job.count + 1)});
    out.deliver_all();
    if (lse) lse->deliver_all();
}

}  // namespace tilewise::vulkan
