#include "bench/measure.h"

#include <utility>

namespace tilewise::bench {
namespace {

constexpr int64_t kCheckedRows = 32;
constexpr size_t kLeastRounds = 3;

// A model's layers evict one another from the processor's caches, so small batches cycle through this much.
constexpr int64_t kColdBytes = int64_t{192} << 20;
constexpr int64_t kMostColdQueries = 64;

std::vector<Attention> make_layers(Workload& work) {
    const Attention& op = work.op;
    const int64_t bytes = op.most_keys() * op.kv_heads() * (op.k.row_bytes() + op.v.row_bytes());
    const int64_t count =
        op.most_queries() > kMostColdQueries ? 1 : std::clamp<int64_t>(kColdBytes / bytes, 1, 128);
    std::vector<Attention> layers(count, op);
    for (Attention& layer : std::span(layers).subspan(1)) {
        layer.k = work.store.copy(op.k);
        layer.v = work.store.copy(op.v);
    }
    return layers;
}

double median(std::vector<double> values) {
    const auto middle = values.begin() + static_cast<int64_t>(values.size() / 2);
    std::nth_element(values.begin(), middle, values.end());
    return *middle;
}

}  // namespace

Measurement measure(const Case& shape, Backend& backend, const RunOptions& options, const Floor& floor,
                    double seconds) {
    Workload work = make_workload(shape);
    Measurement result;
    result.report = backend.run(work.op, options);
    result.accuracy = measure_accuracy(work.op, kCheckedRows);
    result.correct = result.accuracy.within(tolerance(work.op));

    const std::vector<Attention> layers = make_layers(work);
    const auto time = [&](Techniques techniques) {
        const double total = seconds_of([&] {
            for (const Attention& layer : layers) backend.run(layer, {options.threads, techniques});
        });
        return total / static_cast<double>(layers.size());
    };
    std::vector<double> times;
    std::vector<double> floors;
    std::vector<double> shares;
    std::vector<double> gains;
    double floor_before = floor.seconds(work);
    for (double spent = 0; times.size() < kLeastRounds || spent < seconds;) {
        spent += seconds_of([&] {
            times.push_back(time(options.techniques));
            if (options.techniques != Techniques{}) gains.push_back(times.back() / time({}));
            const double floor_after = floor.seconds(work);
            floors.push_back(std::min(std::exchange(floor_before, floor_after), floor_after));
            shares.push_back(floors.back() / times.back());
        });
    }
    result.seconds = median(times);
    result.floor_seconds = median(floors);
    result.share_of_floor = median(shares);
    if (!gains.empty()) result.gain = median(gains);
    return result;
}

}  // namespace tilewise::bench
