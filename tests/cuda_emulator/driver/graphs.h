// Graphs run their nodes in a shuffled order that keeps the dependencies, so that a missing one shows.
#pragma once

#include <vector>

#include "cuda_emulator/driver/streams.h"

namespace tilewise::cuda::emulator {

// A new graph, in which each node depends on the one before it.
CUgraph graph_of_chain(const std::vector<Work>& chain);

}  // namespace tilewise::cuda::emulator
