// A graph's ops, placed and cut into runs, with the memory of its temporaries and the copies between the
// runs.
//
// A temporary that outlives a GPU's run comes back to the host at the run's end. So if the GPU fails, the CPU
// can do that run again from what the host holds.
#pragma once

#include "schedule/graph.h"
#include "schedule/memory_layout.h"
#include "schedule/placer.h"

namespace tilewise {

// A graph's memory on each device, largest last. None is freed before the graph, since a caller's CUDA graph
// may have captured it.
using DeviceMemory = std::array<std::vector<std::unique_ptr<DeviceBuffer>>, kDeviceNames.size()>;

class Schedule {
public:
    // The ops [first_op, end_op), all on one device.
    struct Stretch {
        const Placement* placement;
        int64_t first_op;
        int64_t end_op;

        // Only for a GPU.
        struct Visitor {
            size_t temporary;
            bool is_written = false;
        };
        std::vector<Visitor> visitors;
        std::vector<Block> blocks;  // one for each visitor
        std::vector<Transfer> uploads, downloads;
        bool is_bound = false;
    };

    Schedule(const Graph& graph, const Placer& placer, int64_t batch_hint, DeviceMemory& memory);

    bool is_provisional() const { return is_provisional_; }
    std::span<Stretch> stretches() { return stretches_; }
    std::span<const Decision> decisions(const Stretch& stretch) const {
        return std::span(decisions_).subspan(stretch.first_op, stretch.end_op - stretch.first_op);
    }

    // Its ops with the temporaries in its device's memory, which is allocated at the first call. Throws
    // DeviceFailure.
    Run run_of(Stretch& stretch);

    // With the temporaries in host memory.
    Operation on_host(int64_t op) const;

private:
    void place_ops(const Placer& placer, int64_t batch_hint);
    void lay_out_visitors(Stretch& stretch);
    void bind(Stretch& stretch);

    const Graph& graph_;
    DeviceMemory& device_memory_;
    std::vector<Decision> decisions_;
    std::vector<Stretch> stretches_;
    bool is_provisional_ = false;  // as one of the decisions is

    std::vector<Block> host_blocks_;  // one for each temporary
    ScratchBuffer host_memory_;
    std::byte* host_start_ = nullptr;
    std::array<int64_t, kDeviceNames.size()> device_bytes_{};

    std::vector<std::unique_ptr<Operation>> bound_ops_;
    std::vector<Task> tasks_;
};

}  // namespace tilewise
