// What every back end offers the scheduler.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/append.h"
#include "core/matmul.h"
#include "core/merge.h"
#include "plan/plan.h"

namespace tilewise {

struct RunOptions {
    Threads threads;
    Techniques techniques;
};

// What a call did.
struct Report {
    BlockCounts blocks;
    int64_t low_tiles = 0;
    int64_t tall_tiles = 0;
    int64_t split_tiles = 0;
    int64_t rows_redone = 0;  // in float64, because they came out non-finite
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

    // Allocates nothing. The workspace is aligned to a cache line.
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

    // Why it cannot run a checked op, or nothing if it can.
    virtual std::optional<std::string> why_not(const Attention& /*op*/) const { return std::nullopt; }

    // May throw std::bad_alloc, but only before it has written anything.
    virtual Report run(const Attention& op, const RunOptions& options) = 0;
    virtual std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) const = 0;
    virtual void multiply(const Matmul& op, const Threads& threads) = 0;

    // Core's definitions serve any back end that works in host memory.
    virtual void append(const Append& op, const Threads& threads) { append_rows(op, threads); }
    virtual void merge(const Merge& op, const Threads& threads) { merge_rows(op, threads); }
};

}  // namespace tilewise
