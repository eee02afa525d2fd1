#include <cstdlib>

#include "support/backends.h"
#include "support/mirrored.h"

#ifdef TILEWISE_HAS_CUDA
#include "support/cuda.h"
#endif
#ifdef TILEWISE_HAS_VULKAN
#include "backends/vulkan/vulkan_backend.h"
#endif

namespace tilewise::test {
namespace {

std::vector<BackendUnderTest> vulkan_backends() {
#ifdef TILEWISE_HAS_VULKAN
    using enum BackendUnderTest::Memory;
    const auto mirror = [] {
        // So small that most problems take several tile batches and submissions.
        const vulkan::Tuning tuning{.submission_cost = 0x1p24, .tile_batch_bytes = 100'000};
        return std::make_unique<Mirrored>(std::make_unique<vulkan::VulkanBackend>(tuning));
    };
    return {{"vulkan_staged", [] { return std::make_unique<vulkan::VulkanBackend>(); }, staged},
            {"vulkan_mirrored", mirror, mirrored}};
#else
    throw std::runtime_error("TILEWISE_TEST_VULKAN is set, but this build has no Vulkan");
#endif
}

}  // namespace

std::optional<Device> gpu_under_test() {
    if (std::getenv("TILEWISE_TEST_VULKAN") != nullptr) return Device::vulkan;
    if (std::getenv("TILEWISE_TEST_CUDA") != nullptr) return Device::cuda;
    return std::nullopt;
}

std::vector<BackendUnderTest> gpu_backends() {
    if (!gpu_under_test()) return {};
    if (gpu_under_test() == Device::vulkan) return vulkan_backends();
#ifdef TILEWISE_HAS_CUDA
    return cuda_backends();
#else
    throw std::runtime_error("TILEWISE_TEST_CUDA is set, but this build has no CUDA");
#endif
}

}  // namespace tilewise::test
