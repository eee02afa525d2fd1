// Runs a lambda as a kernel of the twin.
#pragma once

#include <cstdint>
#include <string>

#include "backends/cuda/kernels/ptx.h"
#include "cuda_emulator/twin/grid.h"

namespace tilewise::cuda {

struct Grid {
    int threads = 32;
    size_t shared_bytes = 0;
    int blocks = 1;
    uint64_t seed = 1;
};

// The body gets its thread's index. Returns the launch's failure, or nothing.
template <class Body>
std::string on_threads(const Grid& grid, const Body& body) {
    const emulator::Kernel kernel{"test", sizeof body, grid.threads, [](const void* job) {
                                      (*static_cast<const Body*>(job))(ptx::thread_index());
                                  }};
    return emulator::run({&kernel, &body, grid.blocks, grid.threads, grid.shared_bytes, true, grid.seed});
}

template <class Value>
Value* shared_as(int offset = 0) {
    return reinterpret_cast<Value*>(ptx::shared_memory() + offset);
}

}  // namespace tilewise::cuda
