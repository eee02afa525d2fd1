// cp.async at its worst: the target is lost at once, and the data come as late as the kernels allow.
#pragma once

#include <cstddef>

namespace tilewise::cuda::emulator {

// At a block's start.
void reset_copies();

// Writes the copies that a thread has waited for into shared memory, or into an image of it.
void write_awaited_copies(int thread, std::byte* memory);

// Those of the running thread, which has reached a barrier.
void land_awaited_copies();

// ldmatrix has read the 16 bytes here, so no copy may start into them before a barrier.
void note_matrix_read(size_t offset);

}  // namespace tilewise::cuda::emulator
