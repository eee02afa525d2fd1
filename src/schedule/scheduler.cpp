#include "schedule/scheduler.h"

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "schedule/stats.h"

namespace tilewise {
namespace {

std::string describe(const Attention& op, const Backend& backend, const Report& report) {
    return text("attention on ", backend.name(), ": q ", shape_text(op.q), ", k ", info(op.k.format).name,
                " ", shape_text(op.k), ", v ", info(op.v.format).name, " ", shape_text(op.v), "; ",
                report.low_tiles, " low and ", report.tall_tiles, " tall tiles, ", report.split_tiles,
                " split; blocks ", report.blocks.hidden, " hidden, ", report.blocks.clear, " clear, ",
                report.blocks.mixed, " mixed; ", report.rows_redone, " rows redone");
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

const Placement& Scheduler::place(const Attention& op) const {
    if (!settings_.allows(Op::attention)) throw Unsupported("TILEWISE_OPS does not allow attention");
    std::string reasons;
    for (const Placement& placement : backends_) {
        const std::optional<std::string> reason = settings_.allows(placement.device)
                                                      ? placement.backend->why_not(op)
                                                      : "not allowed by TILEWISE_DEVICES";
        if (!reason) return placement;
        reasons += text(reasons.empty() ? "" : "; ", placement.backend->name(), ": ", *reason);
    }
    throw Unsupported(text("no device can run this attention (", reasons, ")"));
}

void Scheduler::run(const Attention& op) {
    const Placement& placement = place(op);
    const Report report = placement.backend->run(op, options_);
    count_op(placement.device, Op::attention, report.blocks);
    if (settings_.logs(LogLevel::debug)) print_message(describe(op, *placement.backend, report));
}

}  // namespace tilewise
