// Graphs run their nodes in a shuffled order that keeps the dependencies, so that a missing one shows.
#pragma once

#include <memory>

#include "cuda_emulator/driver/streams.h"

namespace tilewise::cuda::emulator {

CUgraph new_graph();
void destroy_graph(CUgraph graph);

// The node depends on the one before it.
void add_to_chain(CUgraph graph, Replay replay);

// Until the graph, its executables and their launches are all gone.
void keep_with(CUgraph graph, std::shared_ptr<void> object);

}  // namespace tilewise::cuda::emulator
