#include "cuda_emulator/controls.h"

#include "cuda_emulator/driver/streams.h"
#include "cuda_emulator/twin/sites.h"

using namespace tilewise::cuda::emulator;

namespace {

int64_t count(const std::map<std::string_view, int64_t>& by_kernel, const char* prefix) {
    const std::lock_guard lock(state().mutex);
    int64_t total = 0;
    for (const auto& [name, times] : by_kernel) total += name.starts_with(prefix) ? times : 0;
    return total;
}

int64_t count(const int64_t& times) {
    const std::lock_guard lock(state().mutex);
    return times;
}

}  // namespace

int64_t tilewise_emulator_launches(const char* prefix) { return count(state().launches, prefix); }
int64_t tilewise_emulator_runs(const char* prefix) { return count(state().runs, prefix); }
int64_t tilewise_emulator_graph_launches() { return count(state().graph_launches); }
int64_t tilewise_emulator_synchronizations() { return count(state().synchronizations); }
int64_t tilewise_emulator_allocations() { return count(state().allocations); }
int64_t tilewise_emulator_held_bytes() { return count(state().held_bytes); }

void tilewise_emulator_advance(void* stream) {
    call(Needs::init, [&] { advance(static_cast<CUstream>(stream)); });
}

void tilewise_emulator_fail_next_launch() {
    const std::lock_guard lock(state().mutex);
    state().fail_next_launch = true;
}

const char* tilewise_emulator_failure() {
    const std::lock_guard lock(state().mutex);
    thread_local std::string text;
    text = state().failure;
    return text.c_str();
}

void tilewise_emulator_recover() {
    const std::lock_guard lock(state().mutex);
    state().failure.clear();
    state().fail_next_launch = false;
    drop_waiting_work();
}

const char* tilewise_emulator_sites() {
    const std::lock_guard lock(state().mutex);
    thread_local std::string text;
    text.clear();
    for (const std::string& site : sites_reached()) text += site + '\n';
    return text.c_str();
}

void tilewise_emulator_leave_out(const char* site) {
    const std::lock_guard lock(state().mutex);
    leave_out(site);
}
