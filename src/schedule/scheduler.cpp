#include "schedule/scheduler.h"

#include "core/error.h"
#include "schedule/self_test.h"
#include "schedule/stats.h"

namespace tilewise {
namespace {

std::string describe(const Attention& op, Device device, const Report& report) {
    return text("attention on ", name_of(device), ": q ", shape_text(op.q), ", k ", info(op.k.format).name,
                " ", shape_text(op.k), ", v ", info(op.v.format).name, " ", shape_text(op.v), "; ",
                report.low_tiles, " low and ", report.tall_tiles, " tall tiles, ", report.split_tiles,
                " split; blocks ", report.blocks.hidden, " hidden, ", report.blocks.clear, " clear, ",
                report.blocks.mixed, " mixed; ", report.rows_redone, " rows redone");
}

// A merge is the last step of an attention.
Op kind_of(OpRef op) {
    if (const auto* product = std::get_if<const Matmul*>(&op))
        return (*product)->experts ? Op::expert_matmul : Op::matmul;
    return std::holds_alternative<const Append*>(op) ? Op::append : Op::attention;
}

}  // namespace

Scheduler::Scheduler(Settings settings, std::vector<Placement> backends)
    : settings_(std::move(settings)), backends_(std::move(backends)) {
    if (!settings_.stats_file().empty()) write_stats_at_exit(settings_.stats_file());
}

void Scheduler::set(Setting setting, std::string_view value) {
    settings_.set(setting, value);
    if (setting == Setting::stats) write_stats_at_exit(settings_.stats_file());
}

void Scheduler::set_batch_hint(int64_t tokens) {
    if (tokens < -1) reject("tokens: must be -1, for unknown, or more, not ", tokens);
    batch_hint_ = tokens;
}

std::unique_ptr<DeviceBuffer> Scheduler::allocate(Device device, int64_t bytes) {
    const auto placement = std::ranges::find(backends_, device, &Placement::device);
    if (placement == backends_.end())
        throw Unsupported(text("device: ", name_of(device), " is not in this build"));
    if (const auto obstacle = obstacle_to(*placement, settings_))
        throw Unsupported(text("device: ", name_of(device), ": ", *obstacle));
    return placement->backend->allocate(bytes);
}

Scheduler::Choice Scheduler::place(OpRef op) {
    const std::string_view name = kOpNames[static_cast<size_t>(kind_of(op))];
    if (!settings_.allows(kind_of(op))) throw Unsupported(text("TILEWISE_OPS does not allow ", name));
    std::string reasons;
    for (const Placement& placement : backends_) {
        std::optional<std::string> reason;
        for_each_tensor(op, [&](std::string_view tensor_name, const Tensor& tensor, Access) {
            if (!reason && tensor.buffer != nullptr && tensor.buffer->device() != placement.device)
                reason = text(tensor_name, " is on ", name_of(tensor.buffer->device()));
        });
        if (!reason) reason = obstacle_to(placement, settings_);
        if (!reason) reason = placement.backend->why_not(op);
        if (!reason && !placement.needs_self_test) return {&placement, {}};
        if (!reason) {
            const Verdict& verdict = self_test(*placement.backend, op, settings_);
            if (!verdict.refusal) return {&placement, verdict.techniques};
            reason = verdict.refusal;
        }
        reasons += text(reasons.empty() ? "" : "; ", placement.backend->name(), ": ", *reason);
    }
    throw Unsupported(text("no device can run this ", name, " (", reasons, ")"));
}

void Scheduler::record(Device device, const Attention& op, const Report& report) const {
    count_op(device, Op::attention, report.blocks);
    if (settings_.logs(LogLevel::debug)) print_message(describe(op, device, report));
}

void Scheduler::run(OpRef op) {
    const auto [placement, techniques] = place(op);
    Backend& backend = *placement->backend;
    if (const auto* attention = std::get_if<const Attention*>(&op))
        return record(placement->device, **attention, backend.run(**attention, {threads_, techniques}));
    if (const auto* merge = std::get_if<const Merge*>(&op)) return backend.merge(**merge, threads_);
    if (const auto* append = std::get_if<const Append*>(&op)) backend.append(**append, threads_);
    if (const auto* product = std::get_if<const Matmul*>(&op)) backend.multiply(**product, threads_);
    count_op(placement->device, kind_of(op), {});
}

HeldPlan Scheduler::plan_ahead(const Attention& op, int64_t most_keys) {
    const auto [placement, techniques] = place(&op);
    return {op, most_keys, placement->device, *placement->backend, {threads_, techniques}};
}

void Scheduler::run(HeldPlan& plan, const Attention& op, std::byte* workspace, size_t workspace_size) {
    if (place(&op).placement->device != plan.device()) reject("plan: it was made for another device");
    record(plan.device(), op, plan.run(op, threads_, workspace, workspace_size));
}

}  // namespace tilewise
