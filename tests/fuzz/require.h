#pragma once

#include <tilewise/tilewise.h>

#include <cstdio>
#include <cstdlib>

namespace tilewise::fuzz {

// libFuzzer keeps an input that aborts.
inline void require(bool holds, const char* promise) {
    if (holds) return;
    std::printf("Broken: %s. The last error was: %s\n", promise, tilewise_last_error());
    std::fflush(stdout);
    std::abort();
}

}  // namespace tilewise::fuzz
