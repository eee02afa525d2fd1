// The small ops. Matmul and attention have files of their own.
#include "backends/vulkan/ops.h"

#include <tuple>

#include "backends/vulkan/views.h"

namespace tilewise::vulkan {
namespace {

static_assert(word(RowOp::Kind::rms_norm) == jobs::kRmsNorm && word(RowOp::Kind::add) == jobs::kAdd &&
              word(RowOp::Kind::mul) == jobs::kMul && word(RowOp::Kind::silu) == jobs::kSilu &&
              word(RowOp::Kind::gelu) == jobs::kGelu);

// Tokens are written at once, so of those for one slot only the last is kept.
std::vector<jobs::Move> moves_of(const Append& op) {
    std::vector<jobs::Move> moves;
    for (int64_t batch = op.batches() - 1; batch >= 0; --batch) {
        for (int64_t token = op.tokens(batch) - 1; token >= 0; --token) {
            const std::optional<Slot> to = op.target(batch, token);
            if (!to) continue;
            const Slot from = op.new_sequences.locate(op.k, batch, token);
            moves.push_back({word(batch), word(op.rotary_cos ? op.rotary_position(batch, token) : 0),
                             word(from.row), word(from.column), word(to->row), word(to->column)});
        }
    }
    const auto target = [](const jobs::Move& move) { return std::tuple(move.to_row, move.to_column); };
    std::ranges::stable_sort(moves, {}, target);
    moves.erase(std::ranges::unique(moves, {}, target).begin(), moves.end());
    return moves;
}

}  // namespace

void launch(const Append& op, Queue& queue) {
    const std::vector<jobs::Move> moves = moves_of(op);
    const Address table = queue.send_all<jobs::Move>(moves);
    const auto store = [&](jobs::Append job, const Tensor& cache, Order order) {
        job.cache = view_of(cache);
        job.moves = table;
        job.heads = word(cache.shape[2]);
        job.units = word(cache.shape[3] / info(cache.format).block_values);
        const int64_t groups = ceil_div(cache.shape[2] * job.units, jobs::kThreads);
        constexpr double kGroupCost = 0x1p18;
        queue.dispatch(Shader::append, {}, queue.send(job),
                       {std::ssize(moves) * groups, kGroupCost, op.k.shape[0] * op.k.shape[1] * groups},
                       order);
    };
    store({.source = view_of(op.k),
           .descales = view_of(op.k_descales),
           .cosines = view_of(op.rotary_cos),
           .sines = view_of(op.rotary_sin),
           .interleaved = op.rotary_interleaved ? 1U : 0U},
          op.k_cache, Order::after_earlier);
    if (op.v)
        store({.source = view_of(op.v), .descales = view_of(op.v_descales)}, *op.v_cache,
              Order::beside_earlier);
}

void launch(const Merge& op, Queue& queue) {
    // Mesa's software driver reads through one entry past a loop's end, so that must point at something.
    const auto [parts, table] = queue.table<jobs::Part>(std::ssize(op.parts) + 1);
    for (size_t index = 0; const Merge::Part& part : op.parts)
        parts[index++] = {view_of(part.out), view_of(part.lse)};
    parts.back() = {{.address = address_of(table)}, {.address = address_of(table)}};

    const auto [batches, tokens, heads, size] = op.out.shape;
    const jobs::Merge job{.result = {view_of(op.out), view_of(op.lse)},
                          .parts = address_of(table),
                          .count = word(op.parts.size()),
                          .tokens = word(tokens),
                          .heads = word(heads)};
    constexpr double kPartCost = 0x1p14;
    queue.dispatch(Shader::merge, {}, queue.send(job),
                   {batches * tokens * heads * ceil_div(size, jobs::kThreads), kPartCost * (job.count + 1)});
}

void launch(const RowOp& op, Queue& queue) {
    const int64_t size = op.out.shape[3];
    const int64_t group_values = op.kind == RowOp::Kind::rms_norm ? size : int64_t{4} * jobs::kThreads;
    const jobs::Rows job{view_of(op.first),     view_of(op.second),    view_of(op.out),    word(op.kind),
                         word(op.out.shape[1]), word(op.out.shape[2]), word(group_values), op.epsilon};
    queue.dispatch(Shader::rows, {}, queue.send(job),
                   {op.rows() * ceil_div(size, group_values), static_cast<double>(group_values * kMoveCost)});
}

}  // namespace tilewise::vulkan
