#include "cuda_emulator/twin/copies.h"

#include <array>
#include <cstring>
#include <vector>

#include "cuda_emulator/twin/grid.h"
#include "cuda_emulator/twin/shared_memory.h"
#include "cuda_emulator/twin/sites.h"

namespace tilewise::cuda::emulator {
namespace {

struct Copy {
    Piece piece;
    uint32_t offset;
    int bytes;
    int group;
};

struct Queue {
    std::vector<Copy> copies;  // Oldest first.
    size_t awaited = 0;
    int open_group = 0;
};
auto& queues = *new std::array<Queue, kMaxThreads>;

// The latest read of each 16 bytes. The clock never goes back, so earlier blocks' reads are all behind a
// barrier.
struct Read {
    uint64_t after_barrier;
    int warp;
};
std::array<Read, kMaxSharedBytes / sizeof(Piece)> reads;

// Constant sizes keep these from calling the sanitizer's memcpy.
void write(std::byte* target, const Piece& piece, int bytes) {
    if (bytes == 4) {
        std::memcpy(target, &piece, 4);
    } else {
        std::memcpy(target, &piece, sizeof piece);
    }
}

}  // namespace

void reset_copies() {
    for (int thread = 0; thread < running.threads; ++thread) {
        Queue& queue = queues[thread];
        queue.copies.clear();
        queue.awaited = 0;
        queue.open_group = 0;
    }
}

void note_matrix_read(size_t offset) { reads[offset / sizeof(Piece)] = {last_barriers().warp, warp()}; }

void copy_async(std::byte* shared, const std::byte* global, Piece piece, int bytes, Site site) {
    const size_t offset = checked_offset(shared, bytes, "copy_async", site);
    // The manual makes no exception for a copy that reads nothing.
    if ((reinterpret_cast<uintptr_t>(global) & (bytes - 1)) != 0)
        fail(site, "copy_async's source is misaligned");
    const Read& read = reads[offset / sizeof(Piece)];
    const BarrierTimes barriers = last_barriers();
    if (read.after_barrier >= (read.warp == warp() ? barriers.warp : barriers.block)) {
        fail(site, "copy_async overwrites byte %zu, with no barrier since warp %d loaded a matrix from it",
             offset, read.warp);
    }
    Piece lost;
    poison(&lost, sizeof lost);
    write(shared, lost, bytes);
    Queue& queue = queues[running.thread];
    queue.copies.push_back({piece, static_cast<uint32_t>(offset), bytes, queue.open_group});
}

void commit_copies() { ++queues[running.thread].open_group; }

void wait_for_copies(int pending, Site site) {
    if (is_left_out("wait_for_copies", site)) return;
    Queue& queue = queues[running.thread];
    while (queue.awaited < queue.copies.size() &&
           queue.copies[queue.awaited].group < queue.open_group - pending) {
        ++queue.awaited;
    }
}

void write_awaited_copies(int thread, std::byte* memory) {
    const Queue& queue = queues[thread];
    for (size_t index = 0; index < queue.awaited; ++index) {
        const Copy& copy = queue.copies[index];
        write(memory + copy.offset, copy.piece, copy.bytes);
    }
}

void land_awaited_copies() {
    Queue& queue = queues[running.thread];
    write_awaited_copies(running.thread, running.shared);
    queue.copies.erase(queue.copies.begin(), queue.copies.begin() + static_cast<ptrdiff_t>(queue.awaited));
    queue.awaited = 0;
}

}  // namespace tilewise::cuda::emulator
