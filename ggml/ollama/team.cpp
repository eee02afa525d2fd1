#include "ollama/team.h"

#include <thread>

namespace tilewise::ggml {

void Team::parallel_for(void* team, int32_t count, Threads::Task task, void* data) {
    Team& self = *static_cast<Team*>(team);
    self.task_ = task;
    self.data_ = data;
    self.count_ = count;
    self.unfinished_ = count;
    self.unclaimed_ = count;
    while (self.unfinished_ > 0) self.take_task_or_yield();
}

void Team::help_until(const std::atomic<bool>& done) {
    while (!done) take_task_or_yield();
}

void Team::take_task_or_yield() {
    int32_t left = unclaimed_;
    if (left == 0) return std::this_thread::yield();
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) return;
    task_(data_, count_ - left);
    --unfinished_;
}

}  // namespace tilewise::ggml
