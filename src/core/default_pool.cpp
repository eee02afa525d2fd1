#include "core/default_pool.h"

#include <omp.h>
#include <pthread.h>
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

namespace tilewise {
namespace {

// libgomp waits for ever on threads that a fork did not copy, whoever started them. So a child works alone if
// its parent ever had threads.
std::atomic<bool> pool_lost_in_fork{false};
std::atomic<bool> had_threads{true};

void before_fork() {
#if __has_include(<sys/single_threaded.h>)
    had_threads = __libc_single_threaded == 0;
#endif
}

[[maybe_unused]] const int kWatchingForks =
    pthread_atfork(before_fork, nullptr, [] { pool_lost_in_fork = pool_lost_in_fork || had_threads; });

// libgomp ends the process if it cannot start a thread. It keeps a team for each thread that calls it, so
// each of those first tries whether the system allows one of this size.
bool team_can_start(int size) {
    thread_local int largest = 1;
    if (size <= largest) return true;
    std::array<pthread_t, kMaxThreads> trial;
    std::mutex gate;
    const auto pass = [](void* closed) -> void* {
        const std::lock_guard wait(*static_cast<std::mutex*>(closed));
        return nullptr;
    };
    int started = 0;
    gate.lock();
    while (largest + started < size && pthread_create(&trial[started], nullptr, pass, &gate) == 0) ++started;
    gate.unlock();
    for (int index = 0; index < started; ++index) pthread_join(trial[index], nullptr);
    if (largest + started == size) largest = size;
    return largest == size;
}

}  // namespace

int default_pool_size() { return std::clamp(omp_get_max_threads(), 1, kMaxThreads); }

bool run_on_default_pool(int threads, int tasks, Threads::Task task, void* data) {
    if (pool_lost_in_fork || !team_can_start(threads)) return false;
        // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int index = 0; index < tasks; ++index) task(data, index);
    return true;
}

}  // namespace tilewise
