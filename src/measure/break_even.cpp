#include "measure/break_even.h"

#include "measure/measure.h"
#include "samples/random_weights.h"

namespace tilewise::measure {
namespace {

constexpr int kRounds = 5;
constexpr int64_t kMaxTokens = 1024;

// A tie goes to the CPU, whose timings this small sample knows better.
constexpr double kMargin = 1.1;

// A GPU that takes this long will not catch up.
constexpr double kHopelessSeconds = 0.5;

}  // namespace

double upload_bytes_per_second(Backend& gpu) {
    const std::vector<std::byte> bytes(size_t{64} << 20, std::byte{1});
    const auto buffer = gpu.allocate(std::ssize(bytes));
    std::vector<double> times(kRounds);
    for (double& time : times) time = seconds_of([&] { buffer->write(0, bytes)->wait(); });
    return static_cast<double>(bytes.size()) / median(times);
}

std::vector<Race> race_matmuls(Backend& cpu, Backend& gpu, const Threads& threads,
                               const std::function<void(const Race&)>& show) {
    // The size of a 7B model's. Each round takes another, since in a model they come from memory.
    constexpr int64_t kSide = 4096;
    TensorStore store;
    std::vector<Tensor> matrices{random_weights(store, Format::q4_0, {kSide, kSide}, 1)};
    while (matrices.size() <= kRounds) matrices.push_back(store.copy(matrices[0]));
    const Tensor x = store.make(Format::f32, {kMaxTokens, kSide}, noise(2));
    const Tensor out = store.allocate(Format::f32, {kMaxTokens, kSide});

    std::vector<Race> races;
    for (int64_t tokens = 1;
         tokens <= kMaxTokens && (races.empty() || races.back().gpu_seconds < kHopelessSeconds);
         tokens *= 2) {
        std::vector<double> cpu_times;
        std::vector<double> gpu_times;
        for (const Tensor& weights : matrices) {
            const Matmul op{weights, slice(x, 2, 0, tokens), slice(out, 2, 0, tokens)};
            cpu_times.push_back(seconds_of([&] { run_one(cpu, &op, {threads}); }));
            gpu_times.push_back(seconds_of([&] { run_one(gpu, &op, {threads}); }));
        }
        // The first round compiles shaders and allocates.
        show(races.emplace_back(Race{tokens, median({cpu_times.begin() + 1, cpu_times.end()}),
                                     median({gpu_times.begin() + 1, gpu_times.end()})}));
    }
    return races;
}

std::optional<int64_t> break_even(std::span<const Race> races) {
    std::optional<int64_t> minimum;
    for (auto race = races.rbegin(); race != races.rend() && kMargin * race->gpu_seconds < race->cpu_seconds;
         ++race)
        minimum = race->tokens;
    return minimum;
}

}  // namespace tilewise::measure
