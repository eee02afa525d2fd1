#include "cuda_emulator/twin/kernels.h"

#include <cstdio>
#include <cstdlib>
#include <map>

namespace tilewise::cuda::emulator {
namespace {

std::map<std::string_view, Kernel>& kernels() {
    static auto& all = *new std::map<std::string_view, Kernel>;
    return all;
}

}  // namespace

bool enroll(const Kernel& kernel) {
    if (kernels().emplace(kernel.name, kernel).second) return true;
    std::fprintf(stderr, "CUDA emulator: two kernels are named %s\n", kernel.name);
    std::abort();
}

const Kernel* find_kernel(std::string_view name) {
    const auto found = kernels().find(name);
    return found == kernels().end() ? nullptr : &found->second;
}

}  // namespace tilewise::cuda::emulator
