// RMS norm, add and the gated activations, held to their formulas in float64.
#include <rapidcheck.h>

#include <cmath>
#include <numbers>

#include "support/backends.h"
#include "support/random_problem.h"

namespace tilewise::test {
namespace {

using RowOps = BackendTest;
using enum RowOp::Kind;

double by_formula(const RowOp& op, double first, double second, double mean_square) {
    switch (op.kind) {
        case rms_norm: return first / std::sqrt(mean_square + op.epsilon) * second;
        case add: return first + second;
        case mul: return first * second;
        case silu: return first / (1 + std::exp(-first)) * second;
        default:
            return first / 2 *
                   (1 +
                    std::tanh(std::sqrt(2 / std::numbers::pi) * (first + 0.044715 * std::pow(first, 3)))) *
                   second;
    }
}

TEST_P(RowOps, AnyShapeTypeAndBroadcastAndInPlace) {
    EXPECT_TRUE(rc::check([&] {
        TensorStore store;
        const std::vector<int64_t> shape{pick(1, 2), pick(1, 3), pick(0, 3),
                                         one_in(2) ? pick(1, 40) : pick(500, 1300)};
        const auto input = [&](uint32_t seed) {
            std::vector<int64_t> own = shape;
            for (int64_t& length : own) length = one_in(5) ? 1 : length;
            return store.make(pick_float(), own, noise(seed, 3));
        };
        RowOp op{pick_from({rms_norm, add, mul, silu, gelu}), input(1), input(2),
                 store.allocate(pick_float(), shape)};
        if (op.kind == rms_norm) op.epsilon = pick_from({0.0F, 0.5F});
        if (op.kind == rms_norm && one_in(3)) op.second.reset();
        const Tensor first = store.copy(op.first);
        if (op.first.shape == op.out.shape && one_in(3)) op.out = op.first;
        check(op);
        run_one(*backend_, &op, options_for(pick_threads()));

        const double narrow_tolerance = op.out.format == Format::f16 ? 1e-3 : 1e-2;
        const double tolerance = op.out.format == Format::f32 ? 1e-5 : narrow_tolerance;
        for (int64_t row = 0; row < op.rows(); ++row) {
            const auto at = [&](const Tensor& tensor, int64_t index) -> double {
                return tensor.value(row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2],
                                    index);
            };
            double squares = 0;
            for (int64_t index = 0; index < shape[3]; ++index) squares += std::pow(at(first, index), 2);
            for (int64_t index = 0; index < shape[3]; ++index) {
                const double expected = by_formula(op, at(first, index),
                                                   op.second ? at(*op.second, index) : 1, squares / shape[3]);
                if (!(std::abs(at(op.out, index) - expected) <= tolerance * (0.1 + std::abs(expected))))
                    RC_FAIL("a value differs");
            }
        }
    }));
}

TEST_P(RowOps, ExtremeInputsStayFinite) {
    TensorStore store;
    const Tensor out = store.allocate(Format::f32, {1});
    const auto result = [&](RowOp::Kind kind, float value) {
        const RowOp op{kind, store.make(Format::f32, {1}, constant(value)),
                       store.make(Format::f32, {1}, constant(1)), out};
        run_one(*backend_, &op);
        return out.value(0, 0, 0, 0);
    };
    EXPECT_EQ(result(rms_norm, 0), 0);
    for (const float value : {1e-36F, 1e-25F, 1e-12F, 1e12F, 1e20F, 3e38F})
        EXPECT_NEAR(result(rms_norm, value), 1, 1e-5) << value;
    EXPECT_TRUE(std::isnan(result(rms_norm, NAN)));
    for (const RowOp::Kind kind : {silu, gelu}) {
        EXPECT_EQ(result(kind, 1e30F), 1e30F);
        EXPECT_EQ(result(kind, -1e30F), 0);
        EXPECT_TRUE(std::isnan(result(kind, NAN)));
    }
}

TILEWISE_TEST_ON(one_cpu_and_the_gpus(), RowOps);

}  // namespace
}  // namespace tilewise::test
