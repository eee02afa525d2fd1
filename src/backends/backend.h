// What every back end offers the scheduler.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/threads.h"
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
};

}  // namespace tilewise
