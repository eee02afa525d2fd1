// A GPU's back end that gets every tensor in the device's memory.
#pragma once

#include <gtest/gtest.h>

#include "backends/streams.h"
#include "measure/mirror.h"

namespace tilewise::test {

class Mirrored : public Backend {
public:
    explicit Mirrored(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

    std::string_view name() const override { return inner_->name(); }
    Traffic traffic() const override { return inner_->traffic(); }
    std::optional<std::string> why_not(OpRef op) override { return inner_->why_not(op); }

    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override {
        return std::make_unique<MirroredPlan>(*this, op, options);
    }
    void compute(const Run& run) override {
        for (Task& task : run.tasks)
            with_copy(task.op, [&](OpRef copy) {
                task.report = run_one(*inner_, copy, {run.threads, task.techniques});
            });
    }

protected:
    virtual Operation on_device(OpRef op, measure::Mirror& mirror) { return mirror.of(copy_of(op)); }

    std::unique_ptr<Backend> inner_;

private:
    struct MirroredPlan final : BackendPlan {
        MirroredPlan(Mirrored& its_owner, const Attention& op, const RunOptions& options)
            : owner(its_owner),
              mirror(*owner.inner_),
              plan(owner.inner_->plan_ahead(std::get<Attention>(owner.on_device(&op, mirror)), options)) {}
        int64_t workspace_bytes() const override { return plan->workspace_bytes(); }
        Report run(const Attention& op, const Threads& threads, std::byte* workspace) override {
            Report report;
            owner.with_copy(
                &op, [&](OpRef copy) { report = plan->run(*as<Attention>(copy), threads, workspace); });
            return report;
        }

        Mirrored& owner;
        measure::Mirror mirror;  // the plan may read its mask again
        std::unique_ptr<BackendPlan> plan;
    };

    template <class Use>
    void with_copy(OpRef op, Use use) {
        measure::Mirror mirror(*inner_);
        const Operation copy = on_device(op, mirror);
        EXPECT_EQ(inner_->why_not(ref_to(copy)), std::nullopt);
        use(ref_to(copy));
        wait_for(*inner_);
        mirror.fetch();
    }
};

}  // namespace tilewise::test
