#include "backends/cuda/ops.h"

namespace tilewise::cuda {
namespace {

// Only the matrices that some row goes through are copied, and the experts are numbered anew.
void upload_weights(const Matmul& op, Queue& queue, jobs::Matmul& job) {
    std::vector<int64_t> chosen(op.experts ? op.rows() : 1);
    for (int64_t row = 0; row < std::ssize(chosen); ++row) chosen[row] = op.matrix_of(row);
    std::ranges::sort(chosen);
    chosen.erase(std::ranges::unique(chosen).begin(), chosen.end());

    Tensor like = op.weights;
    like.shape[1] = std::ssize(chosen);
    like.stride[1] = 1;
    const Staged staged(queue.bulk(), like);
    for (int64_t place = 0; const int64_t matrix : chosen)
        copy_tensor(slice(op.weights, 1, matrix, 1), slice(staged.host, 1, place++, 1));
    queue.uploads().add(staged.place(), staged.bytes());
    job.weights = view_of(staged.device);
    if (!op.experts) return;

    const Place numbers = queue.bulk().take(4 * op.rows());
    for (int64_t row = 0; row < op.rows(); ++row)
        write_unaligned(numbers.host + 4 * row,
                        narrow(std::ranges::lower_bound(chosen, op.matrix_of(row)) - chosen.begin()));
    queue.uploads().add(numbers, 4 * op.rows());
    job.experts = {numbers.device, {4 * op.out.shape[2], 4}};
}

}  // namespace

void encode(const Matmul& op, Queue& queue) {
    if (op.out.empty()) return;
    Output out(queue, op.out);
    jobs::Matmul job{.x = input_view(queue, op.x),
                     .out = out.view(),
                     .fault = queue.fault_sink(),
                     .matrices = narrow(op.matrices()),
                     .tokens = narrow(op.out.shape[1]),
                     .choices = narrow(op.out.shape[2])};
    if (op.weights.buffer == nullptr) {
        upload_weights(op, queue, job);
    } else {
        job.weights = view_of(op.weights);
        job.experts = input_indices(queue, op.experts);
    }
    const int64_t groups = op.experts ? op.rows() : ceil_div(op.rows(), jobs::kMatmulTokens);
    queue.launch({"matmul"}, job,
                 ceil_div(groups * ceil_div(op.outputs(), jobs::kMatmulOutputs), kOpThreads / kLanes));
    out.deliver();
}

}  // namespace tilewise::cuda
