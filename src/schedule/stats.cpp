#include "schedule/stats.h"

#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

constexpr int kStatsVersion = 1;

// Holds the path of a file that every process adds to.
constexpr const char* kSharedFileVariable = "_TILEWISE_SHARED_STATS";

struct Counts {
    std::array<std::array<std::atomic<int64_t>, kOpNames.size()>, kDeviceNames.size()> ops;
    std::atomic<int64_t> hidden, clear, mixed, bytes_copied, replays;
};
Counts counts;

using Json = nlohmann::ordered_json;

struct Destination {
    std::mutex mutex;
    std::string path;
    bool shared = false;
    std::atomic<pid_t> process = 0;  // a forked child must not write its parent's counts
};

Destination& destination() {
    static Destination destination;
    return destination;
}

Json no_stats() {
    return {{"version", kStatsVersion},
            {"ops", Json::object()},
            {"blocks", {{"hidden", 0}, {"clear", 0}, {"mixed", 0}}},
            {"bytes_copied", 0},
            {"replays", 0}};
}

void add_counts(Json& stats) {
    const auto add = [](Json& total, int64_t count) {
        total = (total.is_null() ? 0 : total.get<int64_t>()) + count;
    };
    for (size_t device = 0; device < kDeviceNames.size(); ++device) {
        for (size_t op = 0; op < kOpNames.size(); ++op) {
            const int64_t count = counts.ops[device][op];
            if (count > 0)
                add(stats["ops"][std::string(kDeviceNames[device])][std::string(kOpNames[op])], count);
        }
    }
    add(stats["blocks"]["hidden"], counts.hidden);
    add(stats["blocks"]["clear"], counts.clear);
    add(stats["blocks"]["mixed"], counts.mixed);
    add(stats["bytes_copied"], counts.bytes_copied);
    add(stats["replays"], counts.replays);
}

void write_file(const std::string& path, const Json& stats) {
    std::ofstream file(path);
    file << stats.dump(2) << '\n' << std::flush;
    if (!file) print_message("TILEWISE_STATS: could not write " + path);
}

void write_stats() noexcept {
    Destination& target = destination();
    if (target.process != getpid()) return;
    try {
        const std::lock_guard lock(target.mutex);
        if (target.path.empty()) return;
        Json stats = no_stats();
        std::unique_ptr<FILE, int (*)(FILE*)> locked(nullptr, std::fclose);
        if (target.shared && std::filesystem::is_regular_file(target.path))
            locked.reset(std::fopen(target.path.c_str(), "r"));
        if (locked && flock(fileno(locked.get()), LOCK_EX) == 0) {
            const Json earlier = Json::parse(locked.get(), nullptr, false);
            if (earlier.is_object()) stats = earlier;
        }
        add_counts(stats);
        write_file(target.path, stats);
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

void count_traffic(int64_t bytes_copied, int64_t replays) {
    counts.bytes_copied += bytes_copied;
    counts.replays += replays;
}

void write_stats_at_exit(const std::string& path) {
    Destination& target = destination();
    const std::lock_guard lock(target.mutex);
    const char* shared = std::getenv(kSharedFileVariable);
    target.path = path;
    target.shared = shared != nullptr && path == shared;
    if (target.process.exchange(getpid()) == 0) std::atexit(write_stats);
}

bool stats_file_is_chosen() { return destination().process != 0; }

void share_stats_file(const std::string& path) {
    std::error_code ignored;
    if (!std::filesystem::is_other(path, ignored)) write_file(path, no_stats());
    for (const char* variable : {"TILEWISE_STATS", kSharedFileVariable}) setenv(variable, path.c_str(), 1);
}

}  // namespace tilewise
