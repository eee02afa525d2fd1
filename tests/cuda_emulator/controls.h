// What the mock libcuda.so.1 exports for tests, beside the driver's functions. Link to it, or use dlsym.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

// ---- Counts so far. A kernel counts if its name starts with `prefix`, so "" counts them all. ----

// Calls of cuLaunchKernelEx that were accepted, captured ones too.
int64_t tilewise_emulator_launches(const char* prefix);
// Kernels that have really run, those of graphs too.
int64_t tilewise_emulator_runs(const char* prefix);
int64_t tilewise_emulator_graph_launches();
// Calls that made the host wait: for a stream or an event, frees, and copies to pageable memory.
int64_t tilewise_emulator_synchronizations();
// Of device memory and of pinned memory.
int64_t tilewise_emulator_allocations();
// Of both kinds, that have not been freed.
int64_t tilewise_emulator_held_bytes();

// ---- Timing ----

// Runs the oldest work that waits on a non-blocking stream, so that a test can interleave two streams.
void tilewise_emulator_advance(void* stream);

// ---- Faults ----

// The next kernel to run fails, and CUDA_ERROR_LAUNCH_FAILED sticks.
void tilewise_emulator_fail_next_launch();
// Why a launch failed, or "". This and the list of sites last until they are next asked for.
const char* tilewise_emulator_failure();
// Forgets the failure and all waiting work, as no real driver can. Memory stays as the failed kernel left it.
void tilewise_emulator_recover();

// ---- Mutations ----

// The barriers, waits and fences that have run, a line each: "file:line call\n".
const char* tilewise_emulator_sites();
// Skips one of those from now on, named with or without its call. Any other is put back, so "" skips none.
void tilewise_emulator_leave_out(const char* site);
}
#pragma GCC visibility pop
