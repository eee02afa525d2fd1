#include "backends/vulkan/ops.h"
#include "backends/vulkan/views.h"

namespace tilewise::vulkan {

static_assert(word(RowOp::Kind::rms_norm) == jobs::kRmsNorm && word(RowOp::Kind::add) == jobs::kAdd &&
              word(RowOp::Kind::mul) == jobs::kMul && word(RowOp::Kind::silu) == jobs::kSilu &&
              word(RowOp::Kind::gelu) == jobs::kGelu);

void encode(const RowOp& op, Stream& stream) {
    if (op.out.empty()) return;
    const int64_t size = op.out.shape[3];
    const int64_t group_values = op.kind == RowOp::Kind::rms_norm ? size : int64_t{4} * jobs::kThreads;
    Output out(stream, op.out);
    const jobs::Rows job{input_view(stream.staging(), op.first),
                         input_view(stream.staging(), op.second),
                         out.view(),
                         word(op.kind),
                         word(op.out.shape[1]),
                         word(op.out.shape[2]),
                         word(group_values),
                         op.epsilon};
    stream.dispatch(
        Shader::rows, {}, stream.send(job),
        {op.rows() * ceil_div(size, group_values), static_cast<double>(group_values * kMoveCost)});
    out.deliver_all();
}

}  // namespace tilewise::vulkan
