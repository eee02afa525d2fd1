// What the batch-size hint saves, and what the scheduler costs.
// Usage: scheduler_costs [vulkan|cuda]. `make bench-scheduler` runs it on Vulkan, the default.
#include <cstdio>
#include <ctime>

#include "backends/streams.h"
#include "core/error.h"
#include "measure/decoder.h"
#include "measure/measure.h"
#include "measure/mirror.h"
#include "samples/random_weights.h"
#include "schedule/scheduler.h"

namespace tilewise::measure {
namespace {

// Of this thread alone, so without the wait for the device, unless the driver spins through that.
double busy_seconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

struct Costs {
    std::vector<double> seconds, host_seconds;
    int64_t bytes = 0;
};

// Takes every op and does nothing, so that a run's time is the scheduler's own.
class Idle final : public Backend {
public:
    std::string_view name() const override { return "idle"; }
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& /*op*/, const RunOptions& /*options*/) override {
        return nullptr;
    }
    void compute(const Run& /*run*/) override {}
};

// With the checks of its indices, and the counting.
void report_scheduling(HeldGraph& held, Device gpu) {
    std::vector<Placement> backends;
    for (const Device device : {Device::cpu, gpu}) backends.push_back({device, std::make_unique<Idle>()});
    Scheduler scheduler(Settings(), std::move(backends));
    held.schedule.reset();
    std::puts("\nRunning that graph on devices that do nothing: the time for each op");
    for (const bool repeated : {false, true}) {
        std::vector<double> times(101);
        for (int64_t hint = 0; double& time : times) {
            scheduler.set_batch_hint(repeated ? 1 : hint++ % 2);
            time = seconds_of([&] { scheduler.run(held); });
        }
        std::printf("  %-10s %9.3f us\n", repeated ? "repeated" : "anew",
                    1e6 * median(times) / static_cast<double>(held.graph.ops().size()));
    }
    held.schedule.reset();
}

struct Sizes {
    int64_t matrix_side = 2048;
    int64_t matmul_steps = 9;
    int64_t layers = 16;
    int64_t decode_steps = 200;
};

class Bench {
public:
    explicit Bench(Device device) : device_(device) {
        scheduler_.set(Setting::devices, text(name_of(device), ",cpu"));
    }

    void report() {
        scheduler_.allocate(device_, 1);  // or say why not
        std::printf("On %s\n", std::string(gpu().status().description).c_str());
        warn_if_imitated(gpu());
        const Sizes sizes = is_emulated(gpu()) ? Sizes{64, 1, 2, 4} : Sizes{};
        report_offload(sizes);
        report_replay(sizes);
    }

private:
    Backend& gpu() const { return *scheduler_.placer().find(device_)->backend; }

    // The two hints take turns.
    std::array<Costs, 2> compare(std::array<HeldGraph, 2>& graphs, std::array<int64_t, 2> hints,
                                 int64_t steps, const std::function<void(int, int64_t)>& start_step) {
        std::array<Costs, 2> costs;
        for (int64_t step = 0; step < steps; ++step) {
            for (const int side : {0, 1}) {
                start_step(side, step);
                scheduler_.set_batch_hint(hints[side]);
                const int64_t bytes = gpu().traffic().bytes_copied;
                const double busy = busy_seconds();
                costs[side].seconds.push_back(seconds_of([&] {
                    scheduler_.run(graphs[side]);
                    wait_for(gpu());
                }));
                costs[side].host_seconds.push_back(busy_seconds() - busy);
                costs[side].bytes = gpu().traffic().bytes_copied - bytes;
            }
        }
        return costs;
    }

    void report_offload(const Sizes& sizes) {
        const int64_t width = sizes.matrix_side;
        TensorStore store;
        std::array<HeldGraph, 2> graphs;
        const Tensor weights = random_weights(store, Format::q4_0, {width, width}, 1);
        for (const int64_t rows : {1, 32}) {
            const Matmul op{weights, store.make(Format::f32, {rows, width}, noise(2)),
                            store.allocate(Format::f32, {rows, width})};
            for (HeldGraph& held : graphs) held.graph.add(op);
        }
        std::puts("\nA one-token step with host weights, in which one matmul has 32 rows");
        for (int side = 0; const Costs& costs :
                           compare(graphs, {kUnknownBatch, 1}, sizes.matmul_steps, [](int, int64_t) {})) {
            std::printf("  %-10s %9lld bytes copied %9.2f ms\n", side++ == 0 ? "no hint" : "hint of 1",
                        static_cast<long long>(costs.bytes), 1e3 * median(costs.seconds));
        }
    }

    void report_replay(const Sizes& sizes) {
        Mirror mirror(gpu());
        const auto resident = [&](const Tensor& tensor) { return mirror.copy(tensor, Access::read); };
        std::array<HeldGraph, 2> graphs;
        std::deque<Decoder> decoders;
        for (HeldGraph& held : graphs) {
            const auto temporary = [&](const Tensor& tensor) { return held.graph.add_temporary(tensor); };
            for (const Operation& op : decoders
                                           .emplace_back(Decoder::Sizes{.layers = sizes.layers},
                                                         Decoder::Homes{temporary, resident, resident})
                                           .ops)
                held.graph.add(op);
        }
        const auto ops = static_cast<double>(graphs[0].graph.ops().size());
        std::printf(
            "\n%lld decode steps of %lld layers (%.0f ops) held on the device: the host's time for each\n",
            static_cast<long long>(sizes.decode_steps), static_cast<long long>(sizes.layers), ops);
        if (device_ == Device::cuda) std::puts("  (with its wait for the device, since the driver spins)");
        const auto start_step = [&](int side, int64_t step) { decoders[side].start_step(step); };
        for (int side = 0; const Costs& costs : compare(graphs, {512, 1}, sizes.decode_steps, start_step))
            std::printf("  %-10s %9.0f us\n", side++ == 0 ? "direct" : "replayed",
                        1e6 * median(costs.host_seconds));
        report_scheduling(graphs[1], device_);
    }

    Device device_;
    Scheduler scheduler_{Settings()};
};

Device device_named(std::span<char*> arguments) {
    if (arguments.empty()) return Device::vulkan;
    for (const Device device : {Device::vulkan, Device::cuda}) {
        if (arguments.size() == 1 && name_of(device) == arguments[0]) return device;
    }
    reject("usage: scheduler_costs [vulkan|cuda]");
}

}  // namespace
}  // namespace tilewise::measure

int main(int argc, char** argv) {
    try {
        tilewise::measure::Bench(tilewise::measure::device_named({argv + 1, argv + argc})).report();
        return 0;
    } catch (const std::exception& error) {
        tilewise::print_message(error.what());
        return 1;
    }
}
