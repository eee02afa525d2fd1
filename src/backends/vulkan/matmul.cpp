#include "backends/vulkan/ops.h"
#include "backends/vulkan/views.h"

namespace tilewise::vulkan {
namespace {

// Past this many tokens, decoding the weights once into shared memory wins.
constexpr int64_t kMaxGemvTokens = int64_t{2} * jobs::kGemvTokens;

// Reading a weight takes about as long as this many multiply-adds.
constexpr int64_t kWeightReadCost = 32;

// For the matrices whose number of tokens suits the shader. `rows` are sorted by matrix.
void dispatch(const Matmul& op, std::span<const RowOfMatrix> rows, jobs::Matmul job, Shader shader,
              int64_t group_tokens, Order order, Queue& queue) {
    const bool is_gemv = shader == Shader::gemv;
    const int64_t max_groups = std::min(op.rows(), ceil_div(op.rows(), group_tokens) + op.matrices() - 1);
    const auto [groups, table] = queue.table<jobs::TokenGroup>(max_groups);
    int64_t count = 0;
    for (int64_t first = 0, end = 0; first < op.rows(); first = end) {
        const int64_t matrix = rows[first].first;
        end = std::ranges::upper_bound(rows, matrix, {}, &RowOfMatrix::first) - rows.begin();
        for (int64_t row = first; row < end && is_gemv == (end - first <= kMaxGemvTokens);
             row += group_tokens)
            groups[count++] = {address_of(op.weights.row(0, matrix, 0)), word(row),
                               word(std::min(group_tokens, end - row))};
    }
    job.groups = address_of(table);
    const int64_t panel_outputs = is_gemv ? jobs::kGemvOutputs : jobs::kPanelRight;
    const int64_t panels = ceil_div(op.outputs(), panel_outputs);
    const auto cost = static_cast<double>(panel_outputs * op.inputs() * (group_tokens + kWeightReadCost));
    queue.dispatch(shader,
                   {.first_layout = layout_of(job.weights),
                    .second_layout = layout_of(job.x),
                    .extent = word(group_tokens)},
                   queue.send(job), {count * panels, cost, max_groups * panels}, order);
}

}  // namespace

void launch(const Matmul& op, Queue& queue) {
    std::vector<RowOfMatrix> rows;
    sort_rows_by_matrix(op, rows);
    const auto [tokens, table] = queue.table<jobs::TokenRows>(op.rows());
    for (size_t place = 0; const auto& [matrix, row] : rows)
        tokens[place++] = {address_of(op.x_data(op.x_row_of(row))), address_of(op.out_data(row))};
    const jobs::Matmul job{.weights = view_of(op.weights),
                           .x = view_of(op.x),
                           .out_rows = view_of(op.out),
                           .tokens = address_of(table),
                           .outputs = word(op.outputs())};

    // With experts, both kernels are dispatched, so that the choice of experts changes no command.
    const bool needs_gemm = op.rows() > kMaxGemvTokens;
    const bool needs_gemv = !needs_gemm || op.experts;
    const bool is_one_token = !needs_gemm && (op.experts ? op.out.shape[1] : op.rows()) == 1;
    if (needs_gemv)
        dispatch(op, rows, job, Shader::gemv, is_one_token ? 1 : jobs::kGemvTokens, Order::after_earlier,
                 queue);
    if (needs_gemm) {
        dispatch(op, rows, job, Shader::gemm, jobs::kPanelLeft,
                 needs_gemv ? Order::beside_earlier : Order::after_earlier, queue);
    }
}

}  // namespace tilewise::vulkan
