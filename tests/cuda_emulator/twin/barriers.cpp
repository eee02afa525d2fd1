// Barriers, votes and shuffles.
#include <array>

#include "cuda_emulator/twin/copies.h"
#include "cuda_emulator/twin/grid.h"
#include "cuda_emulator/twin/sites.h"

namespace tilewise::cuda::emulator {

void sync_warp(Site site) {
    if (is_left_out("sync_warp", site)) return;
    land_awaited_copies();
    if (meet_warp("sync_warp", site)) note_warp_barrier();
}

void sync_block(Site site) {
    if (is_left_out("sync_block", site)) return;
    land_awaited_copies();
    meet_block("sync_block", false, site);
}

bool sync_block_any(bool vote, Site site) {
    land_awaited_copies();
    return meet_block("sync_block_any", vote, site);
}

// Here and in the other collectives, a lane may give to the next call before all have taken from this one.
uint32_t ballot(bool vote, Site site) {
    static uint32_t given;
    static uint32_t taken;
    given = (given & ~(1U << lane())) | static_cast<uint32_t>(vote) << lane();
    if (meet_warp("ballot", site)) taken = given;
    return taken;
}

uint64_t shuffle(uint64_t value, int from, Site site) {
    static std::array<uint64_t, kLanes> given;
    static std::array<uint64_t, kLanes> taken;
    if (from < 0 || from >= kLanes) fail(site, "shuffle from lane %d", from);
    given[lane()] = value;
    if (meet_warp("shuffle", site)) taken = given;
    return taken[from];
}

}  // namespace tilewise::cuda::emulator
