// The floor: the least time in which this machine could do a workload's visible part.
#pragma once

#include <chrono>

#include "core/threads.h"
#include "measure/workload.h"

namespace tilewise::measure {

template <class Body>
double seconds_of(Body body) {
    const auto start = std::chrono::steady_clock::now();
    body();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class Floor {
public:
    explicit Floor(Threads threads);

    // The larger of the arithmetic at the float32 peak and one read of the cache at the memory's bandwidth.
    // Both are measured anew at each call, since a shared machine drifts.
    double seconds(const Workload& work) const;

private:
    Threads threads_;
    ScratchBuffer buffer_;
    float* memory_;
};

}  // namespace tilewise::measure
