// Command buffers that serve any list with the same signature, whatever its tensors and lengths.
#pragma once

#include "backends/vulkan/launch_list.h"

namespace tilewise::vulkan {

class Recording final : public gpu::Recording {
public:
    Recording(Gpu& gpu, const LaunchList& list);

    // The last replay must be done.
    Commands& prepare(const LaunchList& list);

private:
    Buffer host_table_, device_table_;
    Commands commands_;
};

}  // namespace tilewise::vulkan
