#include <algorithm>
#include <utility>

#include "backends/vulkan/ops.h"
#include "backends/vulkan/views.h"

namespace tilewise::vulkan {
namespace {

// Past this many tokens, decoding the weights once into shared memory wins.
constexpr int64_t kMaxGemvTokens = int64_t{2} * jobs::kFewTokens;

// Reading a weight takes about as long as this many multiply-adds.
constexpr int64_t kWeightReadCost = 32;

class Encoder {
public:
    Encoder(const Matmul& op, Stream& stream) : op_(op), stream_(stream), out_(stream, op.out) {
        sort_rows_by_matrix(op, rows_);
        job_.x = input_view(stream.staging(), op.x);
        job_.out_rows = out_.view();
        const auto row_in = [](const jobs::View& view, int64_t row, int64_t per_token) {
            return view.address + row / per_token * view.strides[1] + row % per_token * view.strides[2];
        };
        const auto [tokens, address] = stream.table<jobs::TokenRows>(op.rows());
        for (size_t place = 0; place < tokens.size(); ++place) {
            const int64_t row = rows_[place].second;
            tokens[place] = {row_in(job_.x, op.x_row_of(row), op.x.shape[2]),
                             row_in(job_.out_rows, row, op.out.shape[2])};
        }
        job_.tokens = address;
    }

    void encode() {
        if (op_.weights.buffer != nullptr) {
            multiply(resident_view(op_.weights), 0, op_.outputs(), 0, op_.rows());
        } else {
            for (int64_t first = 0; first < op_.rows(); first = end_of_matrix(first))
                multiply_in_pieces(first);
        }
        out_.deliver_all();
    }

private:
    int64_t end_of_matrix(int64_t first) const {
        return std::ranges::upper_bound(rows_, rows_[first].first, {}, &RowOfMatrix::first) - rows_.begin();
    }

    // So host weights may be larger than the device's memory, and an expert that nobody chose is not copied.
    void multiply_in_pieces(int64_t first_row) {
        const Tensor matrix = slice(op_.weights, 1, rows_[first_row].first, 1);
        const int64_t outputs =
            even_part(op_.outputs(), ceil_div(stream_.tuning().piece_bytes, matrix.row_bytes() + 1));
        for (int64_t first = 0; first < op_.outputs(); first += outputs) {
            const Tensor piece = slice(matrix, 2, first, std::min(outputs, op_.outputs() - first));
            multiply(input_view(stream_.pieces(), piece), first, piece.shape[2], first_row,
                     end_of_matrix(first_row));
            stream_.pace();
        }
    }

    void multiply(const jobs::View& weights, int64_t first_output, int64_t outputs, int64_t first_row,
                  int64_t end_row) {
        job_.weights = weights;
        job_.first_output = first_output;
        job_.outputs = outputs;
        // With experts, both kernels are always dispatched, so that the choice of experts changes no command.
        const bool whole_mixture = op_.experts && op_.weights.buffer != nullptr;
        const bool one_token =
            (op_.experts ? op_.out.shape[1] : op_.rows()) == 1 && end_row - first_row <= kMaxGemvTokens;
        const bool many = end_row - first_row > kMaxGemvTokens;
        if (!many || whole_mixture)
            dispatch(Shader::gemv, one_token ? 1 : jobs::kFewTokens, first_row, end_row);
        if (many) dispatch(Shader::gemm, jobs::kPanelLeft, first_row, end_row);
    }

    // For the matrices whose number of tokens suits the shader.
    void dispatch(Shader shader, int64_t group_tokens, int64_t first_row, int64_t end_row) {
        const bool few = shader == Shader::gemv;
        const int64_t rows = end_row - first_row;
        const int64_t max_groups = std::min(rows, ceil_div(rows, group_tokens) + op_.matrices() - 1);
        const auto [groups, address] = stream_.table<jobs::TokenGroup>(max_groups);
        int64_t count = 0;
        for (int64_t first = first_row; first < end_row; first = end_of_matrix(first)) {
            const int64_t end = end_of_matrix(first);
            const Address matrix = job_.weights.address + rows_[first].first * job_.weights.strides[1];
            for (int64_t row = first; row < end && few == (end - first <= kMaxGemvTokens);
                 row += group_tokens)
                groups[count++] = {matrix, word(row), word(std::min(group_tokens, end - row))};
        }
        job_.groups = address;
        const int64_t panel_outputs = few ? jobs::kFewOutputs : jobs::kPanelRight;
        const int64_t panels = ceil_div(job_.outputs, panel_outputs);
        const auto cost =
            static_cast<double>(panel_outputs * op_.inputs() * (group_tokens + kWeightReadCost));
        stream_.dispatch(
            shader,
            {.first_layout = layout_of(job_.weights),
             .second_layout = layout_of(job_.x),
             .extent = word(group_tokens)},
            stream_.send(job_),
            {count * panels, cost, (op_.weights.buffer != nullptr ? max_groups : count) * panels},
            std::exchange(order_, Order::beside_earlier));
    }

    const Matmul& op_;
    Stream& stream_;
    Output out_;
    std::vector<RowOfMatrix> rows_;
    jobs::Matmul job_{};
    Order order_ = Order::after_earlier;
};

}  // namespace

void encode(const Matmul& op, Stream& stream) {
    if (!op.out.empty()) Encoder(op, stream).encode();
}

}  // namespace tilewise::vulkan
