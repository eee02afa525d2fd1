#include "backends/vulkan/attention_plan.h"

#include <bit>

#include "backends/gpu_backend.h"
#include "backends/vulkan/tile_batches.h"
#include "backends/vulkan/views.h"
#include "plan/cpu/planner.h"

namespace tilewise::vulkan {
namespace {

static_assert(kBlockKeys == jobs::kPanelRight);

// Enough to hide the wait for memory.
constexpr int kGroupsPerComputeUnit = 4;

// Below 2^-13 of a wide format's largest value, the sum of 8192 products cannot overflow.
constexpr int kWideExponent = -14;

// A software driver runs on the host's threads.
DeviceTraits traits_of(const Adapter& adapter, const Threads& threads) {
    return {
        .workers = adapter.is_software() ? threads.count() : adapter.compute_units * kGroupsPerComputeUnit,
        .decode_tile_rows = kDecodeTileRows,
        .microtile_rows = jobs::kPanelLeft,
        .fast_memory_bytes = 0,  // so that a tile is one microtile of one KV head
        .key_read_cost = jobs::kPanelLeft,
        .min_worker_cost = 500'000,
        .steals_work = false};
}

// Without what lies past the longest sequence.
jobs::View mask_view(const Attention& op, Staging& staging) {
    Tensor mask = *op.mask;
    mask.shape[2] = std::min(mask.shape[2], op.max_queries());
    mask.shape[3] = std::min(mask.shape[3], op.most_keys());
    jobs::View view = input_view(staging, mask);
    view.size = op.most_keys();
    return view;
}

void deliver_sequences(const Attention& op, Output& output, decltype(written_out) written) {
    output.download();
    for (int64_t batch = 0; batch < op.batches(); ++batch)
        output.deliver([&](const Tensor& whole) { return written(op, whole, batch); });
}

}  // namespace

void AttentionPlan::make(const Attention& op, const RunOptions& options, const Adapter& adapter) {
    marking_ = options.techniques.block_mask;
    uses_matrices_ = options.techniques.matrices && adapter.matrices && op.k.format == Format::f16 &&
                     op.v.format == Format::f16;
    map_.reset_without_marks(op);
    make_plan(op, map_, traits_of(adapter, options.threads), options.techniques, plan_);
    max_blocks_.assign(plan_.q_blocks.size(), 0);
    note_blocks();
    marks_read_back_.clear();
    marked_ahead_ = false;
}

void AttentionPlan::refit(const Attention& op) {
    refit_plan(op, plan_);
    note_blocks();
}

void AttentionPlan::note_blocks() {
    for (size_t index = 0; index < plan_.q_blocks.size(); ++index) {
        const KeyRange keys = plan_.q_blocks[index].any_range;
        max_blocks_[index] = std::max(max_blocks_[index], end_block(keys) - first_block(keys));
    }
}

jobs::Attention AttentionPlan::describe_q_blocks(const Attention& op, Stream& stream) const {
    const auto [q_blocks, q_blocks_address] = stream.table<jobs::QueryBlock>(std::ssize(plan_.q_blocks));
    const auto [tokens, tokens_address] = stream.table<jobs::Token>(std::ssize(plan_.tokens));
    for (size_t index = 0; index < q_blocks.size(); ++index) {
        const QueryBlock& q_block = plan_.q_blocks[index];
        q_blocks[index] = {
            word(q_block.batch),         word(op.keys(q_block.batch)),  word(q_block.mask_head),
            word(q_block.first_token),   word(q_block.tokens),          word(q_block.any_range.first),
            word(q_block.any_range.end), word(q_block.all_range.first), word(q_block.all_range.end)};
        for (int64_t place = q_block.first_token; const int32_t token : plan_.tokens_of(q_block)) {
            const Slot slot = op.query_sequences.locate(op.q, q_block.batch, token);
            const KeyRange keys = op.keys_allowed_by_rules(q_block.batch, token);
            tokens[place++] = {word(token),       word(slot.row),
                               word(slot.column), static_cast<int32_t>(op.position(q_block.batch, token)),
                               word(keys.first),  word(keys.end),
                               word(index)};
        }
    }
    jobs::Attention job{.tokens = tokens_address,
                        .q_blocks = q_blocks_address,
                        .blocks = word(ceil_div(op.most_keys(), kBlockKeys)),
                        .mask_floor = op.mask_floor()};
    const auto biased = [](const QueryBlockMark& block) { return block.mark == jobs::kBiased; };
    if (op.mask && (!marked_ahead_ || std::ranges::any_of(marks_read_back_, biased)))
        job.mask = mask_view(op, stream.staging());
    return job;
}

void AttentionPlan::point_at_marks(jobs::Attention& job) const {
    job.q_block_marks = marks_->address();
    job.token_bits = job.q_block_marks + plan_.q_blocks.size() * job.blocks * sizeof(QueryBlockMark);
}

void AttentionPlan::mark(jobs::Attention& job, bool read_back, Stream& stream) {
    const int64_t count = std::ssize(plan_.q_blocks) * job.blocks;
    const auto bytes = static_cast<int64_t>(count * sizeof(QueryBlockMark));
    make_room(marks_, stream.gpu(), Buffer::Side::device, bytes + std::ssize(plan_.tokens) * job.blocks * 8);
    point_at_marks(job);
    constexpr double kGroupCost = 0x1p17;
    const Address sent = stream.send(job);
    stream.dispatch(Shader::mark, {}, sent, {count, kGroupCost});
    if (job.mask_floor > -kInfinity) {
        // In doublings, so that a recording serves while the cache grows.
        const auto row_cost = static_cast<double>(std::bit_ceil(job.blocks) * kBlockKeys * kMoveCost);
        stream.dispatch(Shader::reveal, {}, sent, {std::ssize(plan_.tokens), row_cost});
    }
    if (!read_back) return;
    const Staging::Place place = stream.staging().take(bytes);
    stream.staging().download_from(*marks_, 0, place, bytes);
    stream.drain();
    const auto* marks = reinterpret_cast<const QueryBlockMark*>(place.host);
    marks_read_back_.assign(marks, marks + count);
}

void AttentionPlan::mark_ahead(const Attention& op, Stream& stream) {
    if (plan_.tiles.empty() || !needs_marks(op)) return;
    jobs::Attention job = describe_q_blocks(op, stream);
    mark(job, true, stream);
    marked_ahead_ = true;
}

void AttentionPlan::encode(const Attention& op, Stream& stream) {
    counts_ = {};
    if (plan_.tiles.empty()) return;
    jobs::Attention job = describe_q_blocks(op, stream);
    if (marked_ahead_) {
        point_at_marks(job);
    } else if (needs_marks(op)) {
        mark(job, op.k.buffer == nullptr, stream);
    }
    const Constants layouts = describe_cache(op, plan_, marks_read_back_, stream, job);

    Staging& staging = stream.staging();
    job.q = input_view(staging, op.q);
    job.qv = input_view(staging, op.qv);
    job.mask_scales = input_view(staging, op.mask_scales);
    job.slopes = input_view(staging, op.alibi_slopes);
    job.sinks = input_view(staging, op.sinks);
    job.q_descales = input_view(staging, op.q_descales);
    job.k_descales = input_view(staging, op.k_descales);
    job.v_descales = input_view(staging, op.v_descales);
    job.query_exponent = has_wide_range(op.k.format) || (op.qv && has_wide_range(op.v.format))
                             ? kWideExponent
                             : kNarrowExponent;
    job.scale = static_cast<float>(op.score_scale());
    job.softcap = op.softcap;
    Output out(stream, op.out);
    job.out_rows = out.view();
    std::optional<Output> lse;
    if (op.lse) job.lse = lse.emplace(stream, *op.lse).view();

    counts_ = encode_tile_batches(
        op, plan_, {layouts, uses_matrices_ ? Shader::matrix_tile : Shader::prefill_tile, max_blocks_}, job,
        stream);
    deliver_sequences(op, out, written_out);
    if (lse) deliver_sequences(op, *lse, written_lse);
}

// The blocks are as the kernels counted them, so a hidden one is one that was really skipped.
Report AttentionPlan::report(const Attention& op) const {
    Report report = Report::of_tiles(plan_);
    report.matrix_tiles = uses_matrices_ ? report.prefill_tiles : 0;
    for (size_t index = 0; index < counts_.size(); ++index)
        (index % 2 == 0 ? report.blocks.full : report.blocks.partial) += counts_[index];
    for (const QueryBlock& q_block : plan_.q_blocks)
        report.blocks.empty += ceil_div(op.keys(q_block.batch), kBlockKeys);
    report.blocks.empty -= report.blocks.full + report.blocks.partial;
    return report;
}

}  // namespace tilewise::vulkan
