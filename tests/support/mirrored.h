// A GPU's back end that gets every tensor in the device's memory.
#pragma once

#include <gtest/gtest.h>

#include "measure/mirror.h"

namespace tilewise::test {

class Mirrored : public Backend {
public:
    explicit Mirrored(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

    std::string_view name() const override { return inner_->name(); }
    Traffic traffic() const override { return inner_->traffic(); }

    Report run(const Attention& op, const RunOptions& options) override {
        Report report;
        with_copy(op, [&](const Attention& copy) { report = inner_->run(copy, options); });
        return report;
    }
    std::unique_ptr<BackendPlan> plan_ahead(const Attention& op, const RunOptions& options) override {
        return std::make_unique<MirroredPlan>(*this, op, options);
    }
    void multiply(const Matmul& op, const Threads& threads) override {
        with_copy(op, [&](const Matmul& copy) { inner_->multiply(copy, threads); });
    }
    void append(const Append& op, const Threads& threads) override {
        with_copy(op, [&](const Append& copy) { inner_->append(copy, threads); });
    }
    void merge(const Merge& op, const Threads& threads) override {
        with_copy(op, [&](const Merge& copy) { inner_->merge(copy, threads); });
    }
    void apply(const RowOp& op, const Threads& threads) override {
        with_copy(op, [&](const RowOp& copy) { inner_->apply(copy, threads); });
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
        void refit(const Attention& op) override { plan->refit(op); }
        Report run(const Attention& op, const Threads& threads, std::byte* workspace) override {
            Report report;
            owner.with_copy(op, [&](const Attention& copy) { report = plan->run(copy, threads, workspace); });
            return report;
        }

        Mirrored& owner;
        measure::Mirror mirror;  // the plan may read its mask again
        std::unique_ptr<BackendPlan> plan;
    };

    template <class AnyOp, class Use>
    void with_copy(const AnyOp& op, Use use) {
        measure::Mirror mirror(*inner_);
        const AnyOp copy = std::get<AnyOp>(on_device(&op, mirror));
        EXPECT_EQ(inner_->why_not(&copy), std::nullopt);
        use(copy);
        inner_->wait();
        mirror.fetch();
    }
};

}  // namespace tilewise::test
