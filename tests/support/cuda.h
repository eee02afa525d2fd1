// For tests of CUDA, which run on a GPU or on the emulator, whichever libcuda.so.1 is.
#pragma once

#include <dlfcn.h>

#include "support/backends.h"

namespace tilewise::test {

std::vector<BackendUnderTest> cuda_backends();

// A function of the driver's or of the emulator's, or null.
#define TILEWISE_QUOTED(name) #name
#define TILEWISE_FROM_DRIVER(name) \
    reinterpret_cast<decltype(&::name)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), TILEWISE_QUOTED(name)))

bool is_emulated();

// For a suite that needs CUDA and no parameter.
using CudaTest = testing::TestWithParam<std::string>;
#define TILEWISE_TEST_ON_CUDA(Suite)                                                                      \
    GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite);                                                 \
    INSTANTIATE_TEST_SUITE_P(                                                                             \
        On, Suite, testing::ValuesIn(std::vector<std::string>(gpu_under_test() == Device::cuda, "cuda")), \
        [](const auto& each) { return each.param; })

}  // namespace tilewise::test
