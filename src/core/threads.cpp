#include "core/threads.h"

#include <algorithm>

#include "core/default_pool.h"
#include "core/error.h"

namespace tilewise {

void Threads::set_count(int count) {
    if (count < 0 || count > kMaxThreads) {
        reject("threads: must be 1 to ", kMaxThreads, ", or 0 for the default, not ", count);
    }
    count_ = count > 0 ? count : default_pool_size();
}

void Threads::run(int tasks, Task task, void* data) const {
    if (tasks > 1 && runner_ != nullptr) return runner_(pool_, tasks, task, data);
    if (tasks > 1 && run_on_default_pool(count_, tasks, task, data)) return;
    for (int index = 0; index < tasks; ++index) task(data, index);
}

int Threads::parts_for(int64_t items, int64_t grain) const {
    return static_cast<int>(std::clamp<int64_t>(items / std::max<int64_t>(grain, 1), 1, count_));
}

}  // namespace tilewise
