#include "cuda_emulator/twin/grid.h"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "cuda_emulator/twin/copies.h"
#include "cuda_emulator/twin/fiber.h"
#include "cuda_emulator/twin/shared_memory.h"
#include "cuda_emulator/twin/sites.h"
#include "cuda_emulator/twin/warpgroups.h"

namespace tilewise::cuda::emulator {
namespace {

struct Call {
    const char* name = nullptr;
    Site site;

    bool operator==(const Call&) const = default;
};
constexpr Call kEnd{"the kernel's end"};

const Launch* current = nullptr;
Fiber scheduler;
std::array<Fiber, kMaxThreads> fibers;
int started_fibers = 0;
std::array<char, 1024> failure;

// Of the running warp. Its lanes take turns in a ring.
std::array<int, kLanes> ring;
unsigned turn = 0;
int arrived = 0;
Call meeting;

bool votes = false;
bool verdict = false;
uint64_t now = 0;
BarrierTimes barriers;

void write_failure(Site site, const char* what) {
    std::snprintf(failure.data(), failure.size(), "%s, block %d, thread %d: %s%s%s", current->kernel->name,
                  running.block, running.thread, SiteName(site).text, site.line == 0 ? "" : ": ", what);
}

// A fiber outlives its launches, so starting a thread costs one switch.
[[noreturn]] void run_threads() {
    for (;;) {
        current->kernel->body(current->job);
        check_products_finished();
        meet_block(kEnd.name, false, kEnd.site);
    }
}

template <class Numbers>
void deal(Numbers&& order, int first, std::minstd_rand& random) {
    std::iota(order.begin(), order.end(), first);
    std::shuffle(order.begin(), order.end(), random);
}

void run_warp(int index, std::minstd_rand& random) {
    deal(ring, index * kLanes, random);
    turn = 0;
    arrived = 0;
    barriers.warp = ++now;
    running.thread = ring[0];
    scheduler.switch_to(fibers[running.thread]);
}

// Runs every warp to its next barrier, and returns whether the block goes on from there.
bool run_to_barrier(std::minstd_rand& random) {
    std::array<int, kMaxWarps> storage;
    const std::span warps(storage.data(), running.threads / kLanes);
    deal(warps, 0, random);
    barriers.block = ++now;
    votes = false;
    Call first;
    for (const int index : warps) {
        run_warp(index, random);
        if (failure[0] != 0) return false;
        if (index == warps[0]) first = meeting;
        if (meeting != first) {
            std::array<char, 512> what;
            std::snprintf(what.data(), what.size(), "deadlock: this warp is at %s, and warp %d at %s %s",
                          meeting.name, warps[0], first.name, SiteName(first.site).text);
            write_failure(meeting.site, what.data());
            return false;
        }
    }
    if (!warpgroups_agree()) {
        write_failure(first.site, "the four warps of a group did not make the same products");
        return false;
    }
    verdict = votes;
    return first != kEnd;
}

}  // namespace

std::string run(const Launch& launch) {
    if (launch.threads % kLanes != 0) return std::string(launch.kernel->name) + ": a warp is not full";
    for (; started_fibers < launch.threads; ++started_fibers) {
        fibers[started_fibers].start(run_threads, started_fibers);
    }
    const SharedMemory shared(launch.shared_bytes);
    current = &launch;
    running = {
        0, launch.threads, 0, launch.blocks, shared.data(), launch.shared_bytes, launch.has_warpgroups};
    failure[0] = 0;
    std::minstd_rand random(std::mt19937_64(launch.seed)());
    std::vector<int> blocks(launch.blocks);
    deal(blocks, 0, random);
    for (const int block : blocks) {
        running.block = block;
        poison(shared.data(), launch.shared_bytes);
        reset_copies();
        reset_warpgroups();
        while (run_to_barrier(random)) {
        }
        if (failure[0] != 0) {
            started_fibers = 0;  // They stand in the middle of the kernel.
            break;
        }
    }
    current = nullptr;
    return failure.data();
}

// NOLINTNEXTLINE(modernize-avoid-variadic-functions): a fiber that is abandoned must own no string
void fail(Site site, const char* format, ...) {
    std::array<char, 512> what;
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(what.data(), what.size(), format, arguments);
    va_end(arguments);
    write_failure(site, what.data());
    fibers[running.thread].switch_to(scheduler);
    std::abort();
}

bool meet_warp(const char* call, Site site) {
    if (arrived == 0) {
        meeting = {call, site};
    } else if (meeting != Call{call, site}) {
        fail(site, "divergent warp: this lane is at %s, and another at %s %s", call, meeting.name,
             SiteName(meeting.site).text);
    }
    if (++arrived == kLanes) {
        arrived = 0;
        return true;
    }
    Fiber& self = fibers[running.thread];
    running.thread = ring[++turn % kLanes];
    self.switch_to(fibers[running.thread]);
    return false;
}

bool meet_block(const char* call, bool vote, Site site) {
    votes |= vote;
    if (meet_warp(call, site)) fibers[running.thread].switch_to(scheduler);
    return verdict;
}

BarrierTimes last_barriers() { return barriers; }
void note_warp_barrier() { barriers.warp = ++now; }

}  // namespace tilewise::cuda::emulator
