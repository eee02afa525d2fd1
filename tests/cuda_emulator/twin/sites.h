// The barriers, waits and fences that have run. A test leaves one out, to show that it is needed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cuda_emulator/twin/instructions.h"

namespace tilewise::cuda::emulator {

// "file:line", without folders.
struct SiteName {
    explicit SiteName(Site site);
    char text[128] = "";
};

// Notes that `call` was reached, and returns whether to skip it.
bool is_left_out(const char* call, Site site);

// Each is "file:line call". They are sorted, and have no repeats.
std::vector<std::string> sites_reached();

// Takes one of those, or just its "file:line". Any other is put back.
void leave_out(std::string_view name);

}  // namespace tilewise::cuda::emulator
