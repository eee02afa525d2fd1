#include "schedule/scheduler.h"

#include "backends/streams.h"
#include "core/error.h"
#include "schedule/account.h"
#include "schedule/host_copies.h"
#include "schedule/stats.h"

namespace tilewise {
namespace {

void require_no_temporary(OpRef op) {
    for_each_tensor(op, [](std::string_view name, const Tensor& tensor, Access) {
        if (temporary_of(tensor) != nullptr) reject(name, ": only its graph's ops can use a temporary");
    });
}

// The tensors on a GPU that an op writes, where it or an earlier one reads. Without them, the ops can run
// again.
template <class OpAt>
std::vector<const Tensor*> overwritten_inputs(size_t ops, OpAt op_at) {
    std::vector<const Tensor*> inputs;
    std::vector<const Tensor*> overwritten;
    for (size_t index = 0; index < ops; ++index) {
        const OpRef op = op_at(index);
        for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access access) {
            if (tensor.buffer == nullptr || temporary_of(tensor) != nullptr) return;
            if (access == Access::read) return inputs.push_back(&tensor);
            if (std::ranges::any_of(inputs, [&](const Tensor* input) { return may_overlap(*input, tensor); }))
                overwritten.push_back(&tensor);
        });
    }
    return overwritten;
}

// A GPU starts on such an op before it has allocated for the next. Otherwise it allocates everything first.
bool streams_from_host(OpRef op) {
    return offload_of(op) == Offload::by_batch && anchor_of(op)->buffer == nullptr;
}

class SavedTensor {
public:
    explicit SavedTensor(const Tensor& tensor)
        : buffer_(const_cast<DeviceBuffer*>(tensor.buffer)),
          offset_(lowest_byte(tensor) - tensor.buffer->data()),
          bytes_(spanned_bytes(tensor)) {
        buffer_->read(offset_, bytes_)->wait();
    }

    void restore() const { buffer_->write(offset_, bytes_)->wait(); }

private:
    DeviceBuffer* buffer_;
    int64_t offset_;
    std::vector<std::byte> bytes_;
};

// For a run that may find no memory half-way.
template <class OpAt>
std::vector<SavedTensor> save_overwritten_inputs(Backend& gpu, size_t ops, OpAt op_at) {
    bool streams = false;
    for (size_t index = 0; index < ops; ++index) streams = streams || streams_from_host(op_at(index));
    std::vector<SavedTensor> saved;
    if (!streams) return saved;
    for (const Tensor* tensor : overwritten_inputs(ops, op_at)) {
        if (saved.empty()) wait_for(gpu);  // the caller's own kernels may still be writing it
        saved.emplace_back(*tensor);
    }
    return saved;
}

}  // namespace

Scheduler::Scheduler(Settings settings, std::vector<Placement> backends)
    : settings_(std::move(settings)), placer_(settings_, std::move(backends)) {
    if (!settings_.stats_file().empty()) choose_stats_file(settings_.stats_file());
}

void Scheduler::set(Setting setting, std::string_view value) {
    settings_.set(setting, value);
    ++changes_;
    if (setting == Setting::stats) choose_stats_file(settings_.stats_file());
}

void Scheduler::set_batch_hint(int64_t tokens) {
    if (tokens < kUnknownBatch) reject("tokens: must be -1, for unknown, or more, not ", tokens);
    batch_hint_ = tokens;
}

Backend& Scheduler::usable(Device device) const {
    const Placement* placement = placer_.find(device);
    if (placement == nullptr) throw Unsupported(text("device: ", name_of(device), " is not in this build"));
    if (const auto obstacle = obstacle_to(*placement, settings_))
        throw Unsupported(text("device: ", name_of(device), ": ", *obstacle));
    return *placement->backend;
}

void Scheduler::wait_for(Device device) const {
    if (const Placement* placement = placer_.find(device)) tilewise::wait_for(*placement->backend);
}

void Scheduler::run_on_host(OpRef op, const Decision& decision) {
    std::optional<HostCopies> copies;
    if (gpu_holding(op)) {
        for_each_tensor(op, [&](std::string_view, const Tensor& tensor, Access) {
            if (tensor.buffer != nullptr) wait_for(tensor.buffer->device());
        });
        op = copies.emplace(op).op();
    }
    Task task{op, decision.techniques};
    decision.placement->backend->compute(
        {.tasks = {&task, 1}, .threads = threads_, .batch_hint = batch_hint_});
    account_for_op(settings_, task, decision);
    if (!copies) return;
    const int64_t bytes = copies->write_back();
    count_traffic(bytes, 0);
    if (settings_.logs(LogLevel::debug)) print_message(text(bytes, " bytes copied for its tensors on a GPU"));
}

template <class MakeRun, class OpAt>
bool Scheduler::run_on_gpu(std::span<const Decision> decisions, MakeRun make_run, OpAt op_at) {
    const Placement& gpu = *decisions[0].placement;
    Traffic before = gpu.backend->traffic();
    std::vector<SavedTensor> saved;
    try {
        saved = save_overwritten_inputs(*gpu.backend, decisions.size(), op_at);
        before.submissions = gpu.backend->traffic().submissions;
        Run run = make_run();
        run.threads = threads_;
        run.batch_hint = batch_hint_;
        gpu.backend->compute(run);
        for (size_t index = 0; index < decisions.size(); ++index)
            account_for_op(settings_, run.tasks[index], decisions[index]);
        account_for_run(settings_, gpu.device, run, before, gpu.backend->traffic());
        return true;
    } catch (const DeviceFailure& failure) {
        // The CPU starts from the run's first op, so it needs the caller's tensors as they were then.
        const bool lost = dynamic_cast<const DeviceLost*>(&failure) != nullptr;
        const bool has_started = gpu.backend->traffic().submissions > before.submissions;
        for (const SavedTensor& tensor : saved) {
            if (has_started && !lost) tensor.restore();
        }
        for (size_t index = 0; index < decisions.size(); ++index) {
            if (has_device_indices(op_at(index)) || (lost && gpu_holding(op_at(index)))) throw;
        }
        if (has_started && saved.empty() && !overwritten_inputs(decisions.size(), op_at).empty()) throw;
        if (!settings_.allows(Device::cpu)) throw;
        ++changes_;
        if (placer_.give_up_on(gpu.device, lost))
            settings_.log(LogLevel::warning, text(failure.what(), "; going on with the CPU"));
        return false;
    }
}

Decision Scheduler::place(OpRef op) const {
    require_no_temporary(op);
    return placer_.place(op, batch_hint_, gpu_holding(op));
}

void Scheduler::run(OpRef op) {
    if (placer_.start_call()) ++changes_;
    const Decision decision = place(op);
    if (decision.device() == Device::cpu) return run_on_host(op, decision);
    Task task{op, decision.techniques};
    if (!run_on_gpu(
            {&decision, 1},
            [&] {
                return Run{.tasks = {&task, 1}};
            },
            [&](size_t) { return op; }))
        run_on_host(op, {placer_.find(Device::cpu), Reason::gpu_failed});
}

Schedule& Scheduler::schedule(HeldGraph& held) const {
    const std::array<int64_t, 3> now{std::ssize(held.graph.ops()), changes_, batch_hint_};
    if (!held.schedule || held.made_for != now || held.schedule->is_provisional())
        held.schedule.emplace(held.graph, placer_, batch_hint_, held.device_memory);
    held.made_for = now;
    return *held.schedule;
}

void Scheduler::run(HeldGraph& held) {
    const std::deque<Operation>& ops = held.graph.ops();
    for (size_t index = 0; index < ops.size(); ++index) {
        try {
            check_indices(ref_to(ops[index]));
        } catch (const InvalidArgument& error) {
            reject(error.what(), " (in op ", index, " of the graph)");
        }
    }
    if (placer_.start_call()) ++changes_;
    Schedule& planned = schedule(held);
    for (Schedule::Stretch& stretch : planned.stretches()) {
        const std::span<const Decision> decisions = planned.decisions(stretch);
        if (stretch.placement->device == Device::cpu) {
            for (size_t index = 0; const Task& task : planned.run_of(stretch).tasks)
                run_on_host(task.op, decisions[index++]);
        } else if (!run_on_gpu(
                       decisions, [&] { return planned.run_of(stretch); },
                       [&](size_t index) { return ref_to(ops[stretch.first_op + index]); })) {
            for (int64_t op = stretch.first_op; op < stretch.end_op; ++op)
                run_on_host(ref_to(planned.on_host(op)), {placer_.find(Device::cpu), Reason::gpu_failed});
        }
    }
}

HeldPlan Scheduler::plan_ahead(const Attention& op, int64_t most_keys) {
    require_no_temporary(&op);
    const Decision decision = placer_.place_with_tensors(&op);
    return {op, most_keys, decision.device(), *decision.placement->backend, {threads_, decision.techniques}};
}

void Scheduler::run(HeldPlan& plan, const Attention& op, std::byte* workspace, size_t workspace_size) {
    require_no_temporary(&op);
    const Decision decision = placer_.place_with_tensors(&op);
    if (decision.device() != plan.device()) reject("plan: it was made for another device");
    const Backend& backend = *decision.placement->backend;
    const Traffic before = backend.traffic();
    account_for_op(settings_, {&op, {}, plan.run(op, threads_, workspace, workspace_size)}, decision);
    if (plan.device() != Device::cpu)
        count_traffic(backend.traffic().bytes_copied - before.bytes_copied,
                      backend.traffic().replays - before.replays);
}

}  // namespace tilewise
