// The C API's handles, and the guard that lets no exception cross it.
#pragma once

#include <tilewise/tilewise.h>

#include <deque>
#include <mutex>

#include "core/error.h"
#include "schedule/scheduler.h"

struct tilewise_context {
    std::mutex mutex;
    tilewise::Scheduler scheduler{tilewise::Settings::from_environment()};
};

struct tilewise_buffer {
    std::shared_ptr<tilewise::DeviceBuffer> memory;
};

struct tilewise_graph {
    // Not an aggregate: GCC 12 would destroy `held` twice if the next member ran out of memory.
    explicit tilewise_graph(tilewise_context* owner) : context(owner) {}

    tilewise_context* context;
    tilewise::HeldGraph held;
    std::deque<tilewise_buffer> temporaries;
};

namespace tilewise {

// Makes the exception that is being handled this thread's last error.
tilewise_status report_exception() noexcept;

template <class Body>
tilewise_status guarded(Body body) noexcept {
    try {
        body();
        return TILEWISE_OK;
    } catch (...) {
        return report_exception();
    }
}

template <class Handle>
Handle& required(std::string_view name, Handle* handle) {
    if (handle == nullptr) reject(name, ": must not be null");
    return *handle;
}

// Calls on one context take turns.
template <class Body>
void with_scheduler(tilewise_context* context, Body body) {
    const std::lock_guard lock(required("context", context).mutex);
    body(context->scheduler);
}

template <class Body>
tilewise_status scheduled(tilewise_context* context, Body body) noexcept {
    return guarded([&] { with_scheduler(context, body); });
}

template <class Body>
tilewise_status with_graph(tilewise_graph* graph, Body body) noexcept {
    return guarded([&] { with_scheduler(required("graph", graph).context, body); });
}

}  // namespace tilewise
