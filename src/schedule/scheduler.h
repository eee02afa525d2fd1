// Runs ops, plans and graphs on the devices that are chosen for them, and goes on with the CPU if one fails.
#pragma once

#include "schedule/held_plan.h"
#include "schedule/schedule.h"

namespace tilewise {

// A graph with its last schedule, which serves until the graph, the settings or the hint change.
struct HeldGraph {
    Graph graph;
    DeviceMemory device_memory;
    std::optional<Schedule> schedule;
    std::array<int64_t, 3> made_for{};
};

class Scheduler {
public:
    explicit Scheduler(Settings settings, std::vector<Placement> backends = available_backends());

    void set(Setting setting, std::string_view value);
    void set_batch_hint(int64_t tokens);
    Threads& threads() { return threads_; }
    const Placer& placer() const { return placer_; }

    // Throws Unsupported, with the reason.
    Backend& usable(Device device) const;
    std::unique_ptr<DeviceBuffer> allocate(Device device, int64_t bytes) const {
        return usable(device).allocate(bytes);
    }

    // These take checked ops. They throw Unsupported with every device's reason.
    Decision place(OpRef op) const;
    void run(OpRef op);

    Schedule& schedule(HeldGraph& held) const;
    void run(HeldGraph& held);

    HeldPlan plan_ahead(const Attention& op, int64_t most_keys);
    void run(HeldPlan& plan, const Attention& op, std::byte* workspace, size_t workspace_size);

private:
    void wait_for(Device device) const;
    void run_on_host(OpRef op, const Decision& decision);

    // Returns false if the GPU failed and the CPU is to do the ops. make_run() gives the run; op_at(i) gives
    // its ops as the caller described them.
    template <class MakeRun, class OpAt>
    bool run_on_gpu(std::span<const Decision> decisions, MakeRun make_run, OpAt op_at);

    Settings settings_;
    Placer placer_;
    Threads threads_;
    int64_t batch_hint_ = kUnknownBatch;
    int64_t changes_ = 0;  // of what placement depends on
};

}  // namespace tilewise
