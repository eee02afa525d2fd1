// Decides which device runs each op, runs it there, and counts it.
#pragma once

#include <memory>
#include <vector>

#include "schedule/held_plan.h"

namespace tilewise {

struct Placement {
    Device device;
    std::unique_ptr<Backend> backend;
};

// The back ends of this build, the preferred one first.
std::vector<Placement> available_backends();

// Whether the settings let some back end of this build take this kind of op.
bool may_run(const Settings& settings, Op op);

class Scheduler {
public:
    explicit Scheduler(Settings settings, std::vector<Placement> backends = available_backends());

    void set(Setting setting, std::string_view value);
    Threads& threads() { return options_.threads; }

    // The first allowed device that takes a checked op. Throws Unsupported with every device's reason.
    const Placement& place(const Attention& op) const { return place(Op::attention, &op); }

    void run(const Attention& op);
    void run(const Append& op);
    void run(const Merge& op);
    void run(const Matmul& op);

    HeldPlan plan_ahead(const Attention& op, int64_t most_keys) const;
    void run(HeldPlan& plan, const Attention& op, std::byte* workspace, size_t workspace_size);

private:
    // `attention` is null for the ops that every back end takes.
    const Placement& place(Op op, const Attention* attention) const;
    void record(Device device, const Attention& op, const Report& report) const;

    Settings settings_;
    std::vector<Placement> backends_;
    RunOptions options_;
};

}  // namespace tilewise
