#pragma once

#include <cstdint>

namespace tilewise::ggml {

// Times tilewise against the host's CPU backend with weights of this ggml type, repacked if it would do that,
// on one thread of a child process. True if tilewise is faster both for one token and for many, with the same
// results.
bool wins_race(int32_t type);

}  // namespace tilewise::ggml
