#include "backends/cuda/ops.h"

namespace tilewise::cuda {
namespace {

constexpr bool same(RowOp::Kind ours, jobs::RowKind theirs) {
    return static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(same(RowOp::Kind::rms_norm, jobs::RowKind::rms_norm) &&
              same(RowOp::Kind::add, jobs::RowKind::add) && same(RowOp::Kind::mul, jobs::RowKind::mul) &&
              same(RowOp::Kind::silu, jobs::RowKind::silu) && same(RowOp::Kind::gelu, jobs::RowKind::gelu));

}  // namespace

void encode(const RowOp& op, Queue& queue) {
    if (op.out.empty()) return;
    const Shape& shape = op.out.shape;
    const auto broadcast = [&](const std::optional<Tensor>& input) {
        jobs::View view = input_view(queue, input);
        if (view.size != shape[3]) view.alignment = 0;
        view.size = narrow(shape[3]);
        return view;
    };
    Output out(queue, op.out);
    const jobs::Rows job{broadcast(op.first),
                         broadcast(op.second),
                         out.view(),
                         {narrow(shape[0]), narrow(shape[1]), narrow(shape[2])},
                         static_cast<jobs::RowKind>(op.kind),
                         op.kind == RowOp::Kind::rms_norm ? narrow(shape[3]) : 8 * kOpThreads,
                         op.epsilon};
    queue.launch({.module = "rows", .shared_bytes = kOpThreads / kLanes * sizeof(double)}, job,
                 op.rows() * ceil_div(shape[3], job.block_values));
    out.deliver();
}

}  // namespace tilewise::cuda
