#include "backends/cuda/launches.h"

#include "backends/cuda/gpu.h"

namespace tilewise::cuda {
namespace {

constexpr const char* kRecording = "recording a graph";

// `argument` must last while the result is used.
CUDA_KERNEL_NODE_PARAMS node_for(Launch& launch, void*& argument) {
    argument = launch.job.data();
    return {launch.function, launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes, &argument};
}

}  // namespace

void Launch::start(CUstream stream) {
    // From Hopper on, the launch overlaps the kernel before it, for whose end every kernel first waits.
    CUlaunchAttribute overlap{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{
        blocks, 1, 1, threads, 1, 1, shared_bytes, stream, &overlap, Gpu::get().capability >= 90 ? 1U : 0U};
    void* argument = job.data();
    Gpu::check(Driver::get().cuLaunchKernelEx(&config, function, &argument, nullptr), "launching a kernel");
}

Recording::~Recording() {
    release_on_gpu([&](const Driver& driver) {
        if (executable_ != nullptr) driver.cuGraphExecDestroy(executable_);
        if (graph_ != nullptr) driver.cuGraphDestroy(graph_);
    });
}

void Recording::record(std::span<Launch> launches) {
    const Driver& driver = Driver::get();
    Gpu::check(driver.cuGraphCreate(&graph_, 0), kRecording);
    for (Launch& launch : launches) {
        void* argument = nullptr;
        const CUDA_KERNEL_NODE_PARAMS parameters = node_for(launch, argument);
        CUgraphNode node = nullptr;
        Gpu::check(driver.cuGraphAddKernelNode(&node, graph_, nodes_.empty() ? nullptr : &nodes_.back(),
                                               nodes_.empty() ? 0 : 1, &parameters),
                   kRecording);
        nodes_.push_back(node);
    }
    Gpu::check(driver.cuGraphInstantiateWithFlags(&executable_, graph_, 0), kRecording);
    launches_.assign(launches.begin(), launches.end());
}

bool Recording::fits(std::span<const Launch> launches) const {
    return std::ranges::equal(launches, launches_, {}, &Launch::function, &Launch::function);
}

void Recording::replay(std::span<Launch> launches, CUstream stream) {
    const Driver& driver = Driver::get();
    for (size_t index = 0; index < launches.size(); ++index) {
        if (launches[index] == launches_[index]) continue;
        void* argument = nullptr;
        const CUDA_KERNEL_NODE_PARAMS parameters = node_for(launches[index], argument);
        Gpu::check(driver.cuGraphExecKernelNodeSetParams(executable_, nodes_[index], &parameters),
                   "updating a graph");
        launches_[index] = launches[index];
    }
    Gpu::check(driver.cuGraphLaunch(executable_, stream), "launching a graph");
}

Recording* Recordings::choose(std::span<Launch> launches, int64_t batch, Traffic& traffic) {
    uint64_t fingerprint = 1;
    for (const Launch& launch : launches)
        fingerprint = (fingerprint ^ std::hash<CUfunction>()(launch.function)) * 0x9e3779b97f4a7c15U;
    const auto found =
        std::ranges::find_if(kept_, [&](const Recording& recording) { return recording.fits(launches); });
    const Launching choice = policy_.choose(batch, fingerprint, found != kept_.end());
    if (choice == Launching::direct) return nullptr;
    if (choice == Launching::replay) {
        kept_.splice(kept_.begin(), kept_, found);
        ++traffic.replays;
    } else {
        if (kept_.size() == ReplayPolicy::kRecordings) kept_.pop_back();
        kept_.emplace_front().record(launches);
        ++traffic.recordings;
    }
    return &kept_.front();
}

}  // namespace tilewise::cuda
