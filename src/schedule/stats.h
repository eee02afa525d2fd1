// Counts for the whole process, written as JSON when it exits. docs/settings.md gives the format.
#pragma once

#include "plan/plan.h"
#include "schedule/settings.h"

namespace tilewise {

void count_op(Device device, Op op, const BlockCounts& blocks);
void count_traffic(int64_t bytes_copied, int64_t replays);

// An empty path writes nothing.
void write_stats_at_exit(const std::string& path);
bool stats_file_is_chosen();

// Resets the file, and has every program that this process starts add its counts to it.
void share_stats_file(const std::string& path);

}  // namespace tilewise
