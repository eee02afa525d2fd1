#include "schedule/scheduler.h"

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "schedule/stats.h"

namespace tilewise {
namespace {

std::string describe(const Attention& op, Device device, const Report& report) {
    return text("attention on ", kDeviceNames[static_cast<size_t>(device)], ": q ", shape_text(op.q), ", k ",
                info(op.k.format).name, " ", shape_text(op.k), ", v ", info(op.v.format).name, " ",
                shape_text(op.v), "; ", report.low_tiles, " low and ", report.tall_tiles, " tall tiles, ",
                report.split_tiles, " split; blocks ", report.blocks.hidden, " hidden, ", report.blocks.clear,
                " clear, ", report.blocks.mixed, " mixed; ", report.rows_redone, " rows redone");
}

}  // namespace

std::vector<Placement> available_backends() {
    std::vector<Placement> backends;
    backends.push_back({Device::cpu, std::make_unique<cpu::CpuBackend>()});
    return backends;
}

bool may_run(const Settings& settings, Op op) {
    const std::vector<Placement> backends = available_backends();
    const auto allowed = [&](const Placement& placement) { return settings.allows(placement.device); };
    return settings.allows(op) && std::any_of(backends.begin(), backends.end(), allowed);
}

Scheduler::Scheduler(Settings settings, std::vector<Placement> backends)
    : settings_(std::move(settings)), backends_(std::move(backends)) {
    if (!settings_.stats_file().empty()) write_stats_at_exit(settings_.stats_file());
}

void Scheduler::set(Setting setting, std::string_view value) {
    settings_.set(setting, value);
    if (setting == Setting::stats) write_stats_at_exit(settings_.stats_file());
}

const Placement& Scheduler::place(Op op, const Attention* attention) const {
    const std::string_view name = kOpNames[static_cast<size_t>(op)];
    if (!settings_.allows(op)) throw Unsupported(text("TILEWISE_OPS does not allow ", name));
    std::string reasons;
    for (const Placement& placement : backends_) {
        std::optional<std::string> reason;
        if (!settings_.allows(placement.device)) {
            reason = "not allowed by TILEWISE_DEVICES";
        } else if (attention != nullptr) {
            reason = placement.backend->why_not(*attention);
        }
        if (!reason) return placement;
        reasons += text(reasons.empty() ? "" : "; ", placement.backend->name(), ": ", *reason);
    }
    throw Unsupported(text("no device can run this ", name, " (", reasons, ")"));
}

void Scheduler::record(Device device, const Attention& op, const Report& report) const {
    count_op(device, Op::attention, report.blocks);
    if (settings_.logs(LogLevel::debug)) print_message(describe(op, device, report));
}

void Scheduler::run(const Attention& op) {
    const Placement& placement = place(op);
    record(placement.device, op, placement.backend->run(op, options_));
}

void Scheduler::run(const Append& op) {
    const Placement& placement = place(Op::append, nullptr);
    placement.backend->append(op, options_.threads);
    count_op(placement.device, Op::append, {});
}

// The last step of an attention, so it is allowed with that and not counted again.
void Scheduler::run(const Merge& op) { place(Op::attention, nullptr).backend->merge(op, options_.threads); }

void Scheduler::run(const Matmul& op) {
    const Op kind = op.experts ? Op::expert_matmul : Op::matmul;
    const Placement& placement = place(kind, nullptr);
    placement.backend->multiply(op, options_.threads);
    count_op(placement.device, kind, {});
}

HeldPlan Scheduler::plan_ahead(const Attention& op, int64_t most_keys) const {
    const Placement& placement = place(op);
    return {op, most_keys, placement.device, *placement.backend, options_};
}

void Scheduler::run(HeldPlan& plan, const Attention& op, std::byte* workspace, size_t workspace_size) {
    if (place(op).device != plan.device()) reject("plan: it was made for another device");
    record(plan.device(), op, plan.run(op, options_.threads, workspace, workspace_size));
}

}  // namespace tilewise
