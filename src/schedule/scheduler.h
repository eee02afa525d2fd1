// Decides which device runs each op, runs it there, and counts it.
#pragma once

#include "schedule/devices.h"
#include "schedule/held_plan.h"

namespace tilewise {

class Scheduler {
public:
    struct Choice {
        const Placement* placement;
        Techniques techniques;
    };

    explicit Scheduler(Settings settings, std::vector<Placement> backends = available_backends());

    void set(Setting setting, std::string_view value);
    void set_batch_hint(int64_t tokens);
    Threads& threads() { return threads_; }

    std::unique_ptr<DeviceBuffer> allocate(Device device, int64_t bytes);

    // The device that holds a checked op's tensors, or else the first allowed one that takes it. Throws
    // Unsupported with every device's reason.
    Choice place(OpRef op);

    void run(OpRef op);

    HeldPlan plan_ahead(const Attention& op, int64_t most_keys);
    void run(HeldPlan& plan, const Attention& op, std::byte* workspace, size_t workspace_size);

private:
    void record(Device device, const Attention& op, const Report& report) const;

    Settings settings_;
    std::vector<Placement> backends_;
    Threads threads_;
    int64_t batch_hint_ = -1;
};

}  // namespace tilewise
