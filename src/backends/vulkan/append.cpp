#include <algorithm>
#include <tuple>

#include "backends/vulkan/ops.h"
#include "backends/vulkan/views.h"

namespace tilewise::vulkan {
namespace {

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

// Of host tables, only the rows in use are copied.
jobs::View rotary_view(Staging& staging, const Tensor& table, std::span<const jobs::Move> moves) {
    if (moves.empty()) return {};
    const auto [lowest, highest] = std::ranges::minmax(moves, {}, &jobs::Move::position);
    jobs::View view =
        input_view(staging, slice(table, 2, lowest.position, highest.position - lowest.position + 1));
    view.address -= lowest.position * view.strides[2];
    return view;
}

void append_side(const Append& op, bool keys, std::span<const jobs::Move> moves, Stream& stream) {
    const Tensor& cache = keys ? op.k_cache : *op.v_cache;
    Staging& staging = stream.staging();
    const int64_t heads = cache.shape[2];
    jobs::Append job{.source = input_view(staging, keys ? op.k : *op.v),
                     .cache = resident_view(cache),
                     .descales = input_view(staging, keys ? op.k_descales : op.v_descales),
                     .heads = word(heads),
                     .interleaved = op.rotary_interleaved ? 1U : 0U,
                     .units = word(cache.shape[3] / info(cache.format).block_values)};
    if (keys && op.rotary_cos) {
        job.cosines = rotary_view(staging, *op.rotary_cos, moves);
        job.sines = rotary_view(staging, *op.rotary_sin, moves);
    }
    const auto [table, address] = stream.table<jobs::Move>(std::ssize(moves));
    std::ranges::copy(moves, table.begin());
    job.moves = address;

    // For a host cache, the new slots are made side by side, and then each is delivered to its place.
    std::optional<Staged> slots;
    if (cache.buffer == nullptr) {
        slots = stage(staging, {.format = cache.format,
                                .shape = {1, std::ssize(moves), heads, cache.shape[3]},
                                .stride = {0, 1, 1, 1}});
        job.cache = slots->view();
        for (uint32_t place = 0; jobs::Move & move : table) {
            stream.deliver(slice(slots->host, 1, place, 1), slots_from(cache, {move.to_row, move.to_column}));
            move.to_row = 0;
            move.to_column = place++;
        }
    }
    const int64_t groups = ceil_div(heads * job.units, jobs::kThreads);
    constexpr double kGroupCost = 0x1p18;
    stream.dispatch(Shader::append, {}, stream.send(job),
                    {std::ssize(moves) * groups, kGroupCost, op.k.shape[0] * op.k.shape[1] * groups},
                    keys ? Order::after_earlier : Order::beside_earlier);
    if (slots) staging.download(slots->place, spanned_bytes(slots->host));
}

}  // namespace

void encode(const Append& op, Stream& stream) {
    if (op.k.empty()) return;
    const std::vector<jobs::Move> moves = moves_of(op);
    append_side(op, true, moves, stream);
    if (op.v) append_side(op, false, moves, stream);
}

}  // namespace tilewise::vulkan
