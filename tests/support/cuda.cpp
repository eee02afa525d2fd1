#include "support/cuda.h"

#include "backends/cuda/cuda_backend.h"
#include "cuda_emulator/controls.h"
#include "support/mirrored.h"

namespace tilewise::test {
namespace {

// The indices go to the device too. The emulator's kernels can read host memory, so there they get the tests'
// own tensors, with their forbidden pages and exact sizes.
class Resident final : public Mirrored {
public:
    explicit Resident(bool warpgroups)
        : Mirrored(std::make_unique<cuda::CudaBackend>(
              cuda::Tuning{.warpgroups = warpgroups, .always_counts = true})) {}

    void compute(const Run& run) override {
        plan_for({run.threads});
        Mirrored::compute(run);
    }
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override {
        plan_for(options);
        return Mirrored::plan_ahead(op, options);
    }

protected:
    Operation on_device(OpRef op, measure::Mirror& mirror) override {
        const auto place = [&](std::string_view, Tensor& tensor, Access access = Access::read) {
            if (is_emulated() && gpu::is_aligned(tensor)) {
                tensor.buffer = &marker_;
            } else {
                tensor = mirror.copy(tensor, access);
            }
        };
        Operation copy = copy_of(op);
        for_each_tensor(copy, place);
        for (const Named& index : indices_of(ref_to(copy)))
            place(index.name, const_cast<Tensor&>(*index.tensor));
        return copy;
    }

private:
    // Each thread stands for a few SMs, so that the tests vary the splits and the blocks.
    void plan_for(const RunOptions& options) {
        static_cast<cuda::CudaBackend&>(*inner_).tuning().processors = 6 * options.threads.count();
    }

    HostBuffer marker_{1};
};

}  // namespace

bool is_emulated() {
    static const bool found = TILEWISE_FROM_DRIVER(tilewise_emulator_runs) != nullptr;
    return found;
}

std::vector<BackendUnderTest> cuda_backends() {
    using enum BackendUnderTest::Memory;
    const auto resident = is_emulated() ? staged : mirrored;
    Draws draws{.favours_halves = true};
    if (is_emulated()) draws.max_products /= 3;
    return {
        {"cuda_staged", [] { return std::make_unique<cuda::CudaBackend>(cuda::Tuning{.warpgroups = false}); },
         staged, draws},
        {"cuda_mma", [] { return std::make_unique<Resident>(false); }, resident, draws},
        {"cuda_wgmma", [] { return std::make_unique<Resident>(true); }, resident, draws}};
}

}  // namespace tilewise::test
