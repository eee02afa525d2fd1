// What every back end offers the scheduler.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/device_buffer.h"
#include "core/ops/operation.h"
#include "plan/cpu/plan.h"

namespace tilewise {

struct RunOptions {
    Threads threads;
    Techniques techniques;
};

// What a call did.
struct Report {
    BlockCounts blocks;
    int64_t decode_tiles = 0;
    int64_t prefill_tiles = 0;
    int64_t split_tiles = 0;
    int64_t kv_splits = 0;
    int64_t rows_redone = 0;   // in float64, because they came out non-finite
    int64_t matrix_tiles = 0;  // the prefill tiles that used a GPU's matrix instructions

    static Report of_tiles(const Plan& plan) {
        Report report{.kv_splits = std::ssize(plan.kv_splits)};
        for (const Tile& tile : plan.tiles) {
            ++(tile.kind == TileKind::decode ? report.decode_tiles : report.prefill_tiles);
            report.split_tiles += tile.kv_splits > 1 ? 1 : 0;
        }
        return report;
    }
};

// What has passed between the host and a back end's device so far.
struct Traffic {
    int64_t bytes_copied = 0;
    int64_t submissions = 0;
    int64_t recordings = 0;
    int64_t replays = 0;
};

struct DeviceStatus {
    std::optional<std::string> obstacle;  // why it cannot be used
    std::string_view description;
    bool is_software = false;  // a driver that imitates a GPU on the CPU
};

constexpr int64_t kUnknownBatch = -1;

// Bytes that move between the host and a buffer.
struct Transfer {
    DeviceBuffer* buffer;
    int64_t offset;
    std::span<std::byte> host;
};

struct Task {
    OpRef op;
    Techniques techniques;
    Report report;  // the back end fills it in for an attention
};

// Ops that run in order on one device. None reads host memory that an earlier one writes, unless that is the
// CPU.
struct Run {
    std::span<Task> tasks;
    Threads threads;
    int64_t batch_hint = kUnknownBatch;
    std::span<const Transfer> uploads;    // before the first op
    std::span<const Transfer> downloads;  // after the last

    // The hint, or else what the shapes suggest.
    int64_t batch() const;
};

// A back end's plan for one attention, which can be run many times.
class BackendPlan {
public:
    BackendPlan() = default;
    BackendPlan(const BackendPlan&) = delete;
    BackendPlan& operator=(const BackendPlan&) = delete;
    virtual ~BackendPlan() = default;

    virtual int64_t workspace_bytes() const = 0;

    // For an op that differs from the planned one in its keys' lengths.
    virtual void refit(const Attention& op) = 0;

    // In host memory, it allocates nothing. The workspace is aligned to a cache line.
    virtual Report run(const Attention& op, const Threads& threads, std::byte* workspace) = 0;
};

// A back end keeps scratch memory between calls, so it serves one call at a time.
class Backend {
public:
    Backend() = default;
    Backend(const Backend&) = delete;
    Backend& operator=(const Backend&) = delete;
    virtual ~Backend() = default;

    virtual std::string_view name() const = 0;

    virtual DeviceStatus status() const { return {}; }
    virtual Traffic traffic() const { return {}; }

    // Why it cannot run a checked op, or nothing if it can. The op's tensors are on the host or on its
    // device.
    virtual std::optional<std::string> why_not(OpRef /*op*/) { return std::nullopt; }

    virtual std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) {
        return std::make_unique<HostBuffer>(bytes);
    }

    // Only CUDA has these: a buffer over the caller's memory, the caller's stream, and a
    // wait for that stream, which throws InvalidArgument if the work met a wrong index.
    virtual std::unique_ptr<DeviceBuffer> wrap(std::byte* /*data*/, int64_t /*bytes*/) { return nullptr; }
    virtual void set_stream(void* /*stream*/) {}
    virtual void wait() {}

    // These may throw std::bad_alloc or a DeviceFailure, but only before they have written to host memory.
    virtual Report run(const Attention& op, const RunOptions& options) = 0;
    virtual std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) = 0;
    virtual void multiply(const Matmul& op, const Threads& threads) = 0;

    // Core's definitions serve any back end that works in host memory.
    virtual void append(const Append& op, const Threads& threads) { append_rows(op, threads); }
    virtual void merge(const Merge& op, const Threads& threads) { merge_rows(op, threads); }
    virtual void apply(const RowOp& op, const Threads& threads) { compute_rows(op, threads); }

    // The scheduler's one call. By default, it makes those above.
    virtual void compute(const Run& run);
};

}  // namespace tilewise
