// Command buffers that are kept and replayed.
#pragma once

#include <list>

#include "backends/replay_policy.h"
#include "backends/vulkan/launch_list.h"

namespace tilewise::vulkan {

// Command buffers that serve any list with the same steps, whatever its tensors and lengths.
class Recording {
public:
    explicit Recording(Gpu& gpu) : gpu_(gpu), commands_(gpu) {}

    bool fits(const LaunchList& list) const { return list.steps() == steps_; }

    // Records the list first, unless it fits. The last run must be done.
    Commands& prepare(const LaunchList& list);

private:
    Gpu& gpu_;
    Commands commands_;
    std::vector<Step> steps_;
    std::unique_ptr<Buffer> host_table_, device_table_;
};

// The most recently used ones.
class Recordings {
public:
    // Null if the list should be launched directly.
    Recording* choose(Gpu& gpu, const LaunchList& list, int64_t batch);

private:
    ReplayPolicy policy_;
    std::list<Recording> kept_;
};

}  // namespace tilewise::vulkan
