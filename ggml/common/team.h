// A parallel_for over threads that someone else owns, and lends for a while.
#pragma once

#include <atomic>

#include "common/engine.h"

namespace tilewise::ggml {

class Team {
public:
    void set_size(int threads);

    // A tilewise_parallel_for, for the leading thread. It takes tasks too.
    static void parallel_for(void* team, int32_t count, Threads::Task task, void* data);

    // The other threads help with the leader's nth job until it has finished that. Jobs count from 1.
    void help_with(int64_t job);
    void finish(int64_t job) { finished_job_.store(job, std::memory_order_release); }

private:
    template <class Done>
    void work_until(Done done);

    // Read only by a thread that has claimed a task, and so cannot change under it.
    alignas(kCacheLine) Threads::Task task_ = nullptr;
    void* data_ = nullptr;
    int32_t count_ = 0;

    // Idle threads poll these three, and the leader the fourth.
    std::atomic<bool> shares_cores_{true};
    std::atomic<int32_t> unclaimed_{0};
    std::atomic<int64_t> finished_job_{0};
    alignas(kCacheLine) std::atomic<int32_t> unfinished_{0};
};

}  // namespace tilewise::ggml
