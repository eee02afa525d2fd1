// The threads of a caller that brings none: OpenMP's. The plugin links a stand-in for this file.
#pragma once

#include "core/threads.h"

namespace tilewise {

int default_pool_size();

// Returns false, having run nothing, if the threads cannot be had.
bool run_on_default_pool(int threads, int tasks, Threads::Task task, void* data);

}  // namespace tilewise
