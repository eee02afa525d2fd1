// The numbers of core/formats/format.h's formats, for both C++ and GLSL. views.cpp checks them.
#ifdef __cplusplus
#pragma once

#include "backends/vulkan/shaders/jobs.h"

namespace tilewise::vulkan::jobs {
#endif

const uint kF32 = 0;
const uint kF16 = 1;
const uint kBf16 = 2;
const uint kBoolean = 3;
const uint kQ8_0 = 4;
const uint kQ4_0 = 5;
const uint kQ4_1 = 6;
const uint kQ5_0 = 7;
const uint kQ5_1 = 8;
const uint kIq4Nl = 9;
const uint kF8 = 10;
const uint kMxfp4 = 13;
const uint kQ4_K = 14;
const uint kQ5_K = 15;
const uint kQ6_K = 16;

#ifdef __cplusplus
}  // namespace tilewise::vulkan::jobs
#endif
