#include "schedule/stats.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

constexpr int kStatsVersion = 1;

struct Counts {
    std::array<std::array<std::atomic<int64_t>, kOpNames.size()>, kDeviceNames.size()> ops;
    std::atomic<int64_t> hidden, clear, mixed;
};
Counts counts;

struct Destination {
    std::mutex mutex;
    std::string path;
    std::atomic<pid_t> process = 0;  // a forked child must not overwrite its parent's file
};

nlohmann::ordered_json counts_as_json() {
    auto ops = nlohmann::ordered_json::object();
    for (size_t device = 0; device < kDeviceNames.size(); ++device) {
        for (size_t op = 0; op < kOpNames.size(); ++op) {
            const int64_t count = counts.ops[device][op];
            if (count > 0) ops[std::string(kDeviceNames[device])][std::string(kOpNames[op])] = count;
        }
    }
    return {
        {"version", kStatsVersion},
        {"ops", ops},
        {"blocks",
         {{"hidden", counts.hidden.load()}, {"clear", counts.clear.load()}, {"mixed", counts.mixed.load()}}}};
}

Destination& destination() {
    static Destination destination;
    return destination;
}

void write_stats() noexcept {
    Destination& target = destination();
    if (target.process != getpid()) return;
    try {
        const std::lock_guard lock(target.mutex);
        if (target.path.empty()) return;
        std::ofstream file(target.path);
        file << counts_as_json().dump(2) << '\n' << std::flush;
        if (!file) print_message("TILEWISE_STATS: could not write " + target.path);
    } catch (const std::exception& error) {
        print_message(error.what());
    }
}

}  // namespace

void count_op(Device device, Op op, const BlockCounts& blocks) {
    ++counts.ops[static_cast<size_t>(device)][static_cast<size_t>(op)];
    counts.hidden += blocks.hidden;
    counts.clear += blocks.clear;
    counts.mixed += blocks.mixed;
}

void write_stats_at_exit(const std::string& path) {
    Destination& target = destination();
    const std::lock_guard lock(target.mutex);
    target.path = path;
    if (target.process.exchange(getpid()) == 0) std::atexit(write_stats);
}

}  // namespace tilewise
