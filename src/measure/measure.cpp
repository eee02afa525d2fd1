#include "measure/measure.h"
#include "backends/streams.h"

#include <cstdio>
#include <utility>

#include "measure/paging.h"
#include "measure/resident.h"

namespace tilewise::measure {
namespace {

constexpr int64_t kCheckedRows = 32;
constexpr size_t kMinRounds = 3;

// A model's layers evict one another from the processor's caches, so small batches cycle through this much.
constexpr int64_t kColdBytes = int64_t{192} << 20;
constexpr int64_t kMaxColdQueries = 64;

std::vector<Attention> make_layers(Workload& work, int64_t cold_bytes) {
    const Attention& op = work.op;
    const int64_t bytes =
        op.k.shape[0] * op.k.shape[1] * op.kv_heads() * (op.k.row_bytes() + op.v.row_bytes());
    const int64_t count =
        op.max_queries() > kMaxColdQueries ? 1 : std::clamp<int64_t>(cold_bytes / bytes, 1, 128);
    std::vector<Attention> layers(count, op);
    for (Attention& layer : std::span(layers).subspan(1)) {
        layer.k = work.store.copy(op.k);
        layer.v = work.store.copy(op.v);
    }
    return layers;
}

}  // namespace

bool is_emulated(const Backend& backend) { return backend.status().description.starts_with("emulated"); }

bool is_imitated(const Backend& backend) { return is_emulated(backend) || backend.status().is_software; }

void warn_if_imitated(const Backend& backend) {
    if (is_imitated(backend))
        std::puts("This device is imitated on the CPU, so its times say nothing of a GPU.");
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Measurement time_case(const Case& shape, Backend& backend, const RunOptions& options, const Floor& floor,
                      double seconds) {
    Workload work = make_workload(shape);
    Measurement result;
    result.report = run_one(backend, &work.op, options);
    result.accuracy = measure_accuracy(work.op, kCheckedRows);
    result.correct = result.accuracy.within(tolerance(work.op));

    std::vector<Attention> layers = make_layers(work, is_emulated(backend) ? 0 : kColdBytes);
    std::vector<Attention> baseline;
    for (const Attention& layer : layers) {
        for (const Attention& op : baseline_of(shape, layer)) baseline.push_back(op);
    }
    Mirror mirror(backend);
    if (backend.name() != name_of(Device::cpu)) {
        for (auto* calls : {&layers, &baseline}) {
            for (Attention& op : *calls) {
                op = mirror.of(op);
                if (backend.name() == name_of(Device::cuda)) op = with_indices(mirror, op);
            }
        }
    }
    // The checks count, since they read the page table.
    const auto time = [&](const std::vector<Attention>& calls, Techniques techniques) {
        const double total = seconds_of([&] {
            for (const Attention& op : calls) {
                check_description(op);
                run_one(backend, &op, {options.threads, techniques});
            }
            wait_for(backend);
        });
        return total / static_cast<double>(layers.size());
    };
    std::vector<double> times;
    std::vector<double> floors;
    std::vector<double> shares;
    std::vector<double> gains;
    std::vector<double> costs;
    double floor_before = floor.seconds(work);
    for (double spent = 0; times.size() < kMinRounds || spent < seconds;) {
        spent += seconds_of([&] {
            // What runs first after the floor's loops is slower, so a case and its baseline take turns at
            // that.
            const bool baseline_first = times.size() % 2 == 1;
            double plain = baseline_first ? time(baseline, options.techniques) : 0;
            times.push_back(time(layers, options.techniques));
            if (!baseline_first) plain = time(baseline, options.techniques);
            if (!baseline.empty()) costs.push_back(times.back() / plain);
            if (options.techniques != Techniques{}) gains.push_back(times.back() / time(layers, {}));
            const double floor_after = floor.seconds(work);
            floors.push_back(std::min(std::exchange(floor_before, floor_after), floor_after));
            shares.push_back(floors.back() / times.back());
        });
    }
    result.seconds = median(times);
    result.floor_seconds = median(floors);
    result.share_of_floor = median(shares);
    if (!gains.empty()) result.gain = median(gains);
    if (!costs.empty()) result.cost = median(costs);
    return result;
}

}  // namespace tilewise::measure
