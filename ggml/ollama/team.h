// A parallel_for over threads that someone else owns, and lends for a while.
#pragma once

#include <atomic>

#include "core/threads.h"

namespace tilewise::ggml {

class Team {
public:
    // A tilewise_parallel_for, for one thread at a time. That thread takes tasks too.
    static void parallel_for(void* team, int32_t count, Threads::Task task, void* data);

    // For the other threads.
    void help_until(const std::atomic<bool>& done);

private:
    void take_task_or_yield();

    // Read only by a thread that has claimed a task, and so cannot change under it.
    Threads::Task task_ = nullptr;
    void* data_ = nullptr;
    int32_t count_ = 0;

    std::atomic<int32_t> unclaimed_{0};
    std::atomic<int32_t> unfinished_{0};
};

}  // namespace tilewise::ggml
