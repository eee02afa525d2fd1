#include <cstdlib>

#include "bench/mirror.h"
#include "support/backends.h"

#ifdef TILEWISE_HAS_VULKAN
#include "backends/vulkan/vulkan_backend.h"

namespace tilewise::test {
namespace {

// Runs every op on copies of its tensors in the device's memory.
class Mirrored final : public Backend {
public:
    std::string_view name() const override { return inner_.name(); }
    Traffic traffic() const override { return inner_.traffic(); }

    Report run(const Attention& op, const RunOptions& options) override {
        Report report;
        with_copy(op, [&](const Attention& copy) { report = inner_.run(copy, options); });
        return report;
    }
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override {
        return std::make_unique<MirroredPlan>(*this, inner_.plan_ahead(op, options));
    }
    void multiply(const Matmul& op, const Threads& threads) override {
        with_copy(op, [&](const Matmul& copy) { inner_.multiply(copy, threads); });
    }
    void append(const Append& op, const Threads& threads) override {
        with_copy(op, [&](const Append& copy) { inner_.append(copy, threads); });
    }
    void merge(const Merge& op, const Threads& threads) override {
        with_copy(op, [&](const Merge& copy) { inner_.merge(copy, threads); });
    }
    void apply(const RowOp& op, const Threads& threads) override {
        with_copy(op, [&](const RowOp& copy) { inner_.apply(copy, threads); });
    }

private:
    struct MirroredPlan final : BackendPlan {
        MirroredPlan(Mirrored& its_owner, std::unique_ptr<BackendPlan> its_plan)
            : owner(its_owner), plan(std::move(its_plan)) {}
        int64_t workspace_bytes() const override { return plan->workspace_bytes(); }
        void refit(const Attention& op) override { plan->refit(op); }
        Report run(const Attention& op, const Threads& threads, std::byte* workspace) override {
            Report report;
            owner.with_copy(op, [&](const Attention& copy) { report = plan->run(copy, threads, workspace); });
            return report;
        }

        Mirrored& owner;
        std::unique_ptr<BackendPlan> plan;
    };

    template <class AnyOp, class Use>
    void with_copy(const AnyOp& op, Use use) {
        bench::Mirror mirror(inner_);
        const AnyOp copy = mirror.of(op);
        EXPECT_EQ(inner_.why_not(&copy), std::nullopt);
        use(copy);
        mirror.fetch();
    }

    // So small that most problems take several waves and submissions.
    vulkan::VulkanBackend inner_{vulkan::Tuning{.submission_cost = 0x1p24, .wave_bytes = 100'000}};
};

}  // namespace
}  // namespace tilewise::test
#endif

std::vector<tilewise::test::BackendUnderTest> tilewise::test::gpu_backends() {
    if (std::getenv("TILEWISE_TEST_VULKAN") == nullptr) return {};
#ifdef TILEWISE_HAS_VULKAN
    using enum BackendUnderTest::Memory;
    return {{"vulkan_staged", [] { return std::make_unique<vulkan::VulkanBackend>(); }, staged},
            {"vulkan_mirrored", [] { return std::make_unique<Mirrored>(); }, mirrored}};
#else
    throw std::runtime_error("TILEWISE_TEST_VULKAN is set, but this build has no Vulkan");
#endif
}
