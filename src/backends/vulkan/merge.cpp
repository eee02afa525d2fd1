#include "backends/vulkan/ops.h"
#include "backends/vulkan/views.h"

namespace tilewise::vulkan {

void encode(const Merge& op, Stream& stream) {
    if (op.out.empty()) return;
    const auto [parts, address] = stream.table<jobs::Part>(std::ssize(op.parts));
    for (size_t index = 0; index < parts.size(); ++index)
        parts[index] = {input_view(stream.staging(), op.parts[index].out),
                        input_view(stream.staging(), op.parts[index].lse)};
    Output out(stream, op.out);
    std::optional<Output> lse;
    if (op.lse) lse.emplace(stream, *op.lse);

    const auto [batches, tokens, heads, size] = op.out.shape;
    const jobs::Merge job{.result = {out.view(), lse ? lse->view() : jobs::View{}},
                          .parts = address,
                          .count = static_cast<uint32_t>(parts.size()),
                          .tokens = static_cast<uint32_t>(tokens),
                          .heads = static_cast<uint32_t>(heads)};
    constexpr double kPartCost = 0x1p14;
    stream.dispatch(Shader::merge, {}, stream.send(job),
                    {batches * tokens * heads * ceil_div(size, jobs::kThreads), kPartCost * (job.count + 1)});
    out.deliver_all();
    if (lse) lse->deliver_all();
}

}  // namespace tilewise::vulkan
