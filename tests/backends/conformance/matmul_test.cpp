// Matmuls and expert matmuls, held to the float64 reference.
#include <rapidcheck.h>

#include <cmath>

#include "backends/reference/reference_backend.h"
#include "core/error.h"
#include "samples/random_weights.h"
#include "support/backends.h"
#include "support/pages.h"
#include "support/problem.h"
#include "support/random_problem.h"

namespace tilewise::test {
namespace {

// Whole numbers with a 127 in every block, which rounding to int8 does not change.
Filler whole_numbers(uint32_t seed) {
    return [random = std::mt19937(seed)](int64_t, int64_t j, int64_t k, int64_t input) mutable {
        const int64_t block = input / kQuantBlock;
        const int value = input % kQuantBlock == (j + k + block) % kQuantBlock
                              ? 127
                              : static_cast<int>(random() % 255) - 127;
        return std::ldexp(static_cast<float>(value), -6 - static_cast<int>(block % 3));
    };
}

std::vector<float> values_of(const Matmul& op) {
    std::vector<float> values(op.rows() * op.outputs());
    for (int64_t row = 0; row < op.rows() && !values.empty(); ++row)
        op.out.read_row(op.out_data(row), &values[row * op.outputs()]);
    return values;
}

std::vector<float> exact(const Matmul& op) {
    ReferenceBackend reference;
    run_one(reference, &op, {Threads(1)});
    return values_of(op);
}

// For inputs and weights of unit scale, the relative error.
double error_of(const std::vector<float>& found, const std::vector<float>& expected, int64_t inputs) {
    double worst = 0;
    for (size_t i = 0; i < found.size(); ++i) {
        const double error =
            std::abs(found[i] - expected[i]) / std::max<double>(std::sqrt(inputs + 1), std::abs(expected[i]));
        worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    return worst;
}

class Matmuls : public BackendTest {
protected:
    Matmul dense(Format format, int64_t tokens, int64_t outputs, int64_t inputs,
                 const Filler& x = whole_numbers(1)) {
        return {random_weights(store_, format, {outputs, inputs}, 2),
                store_.make(Format::f32, {tokens, inputs}, x),
                store_.allocate(Format::f32, {tokens, outputs})};
    }

    std::vector<float> multiply(const Matmul& op, int threads = 2) {
        check(op);
        fill(op.out, constant(NAN));
        run_one(*backend_, &op, options_for(threads));
        return values_of(op);
    }

    double error(const Matmul& op, int threads = 2) {
        return error_of(multiply(op, threads), exact(op), op.inputs());
    }

    TensorStore store_;
    const std::vector<Format> formats_ = decoded(kWeightFormats);
};

TEST_P(Matmuls, TheFormatsThatTheTableDeniesItAreRefusedByName) {
    for (const Format format : kWeightFormats) {
        const Matmul op = dense(format, 1, 1, 256);
        const std::string refusal = text("weights: it has no kernel for ", info(format).name);
        EXPECT_EQ(backend_->why_not(&op).value_or(""), decodes(device(), format) ? "" : refusal);
    }
}

TEST_P(Matmuls, AnyShapeFormatAndChoiceOfExperts) {
    EXPECT_TRUE(rc::check([&] {
        store_ = {};
        const Format format = formats_[pick(0, std::ssize(formats_) - 1)];
        const int64_t inputs = pick(0, 1300) / info(format).block_values * info(format).block_values;
        const int64_t tokens = pick(0, pick_from({5, 20}));
        const int64_t outputs = pick(0, 70);
        Matmul op = dense(format, tokens, outputs, inputs);
        if (one_in(2)) {
            const int64_t experts = pick(1, 4);
            const int64_t choices = pick(0, 3);
            op.weights = random_weights(store_, format, {experts, outputs, inputs}, 3);
            op.x = store_.make(pick_float(), {tokens, pick_from({int64_t{1}, choices}), inputs},
                               whole_numbers(4));
            op.out = store_.allocate(Format::f32, {tokens, choices, outputs});
            op.experts = store_.make(pick_from({Format::i32, Format::i64}), {tokens, choices},
                                     [&](auto...) { return static_cast<float>(pick(0, experts - 1)); });
        }
        RC_LOG() << info(format).name << ' ' << shape_text(op.weights) << ' ' << shape_text(op.x) << '\n';
        RC_ASSERT(error(op, pick_threads()) < 1e-5);
    }));
}

TEST_P(Matmuls, TheErrorIsNoWorseThanWithInputsInQ8) {
    for (const Format format : formats_) {
        Matmul op = dense(format, 16, 96, 512, noise(5));
        const std::vector<float> expected = exact(op);
        const auto distance = [&](const std::vector<float>& found) {
            double squares = 0;
            for (size_t i = 0; i < found.size(); ++i) squares += std::pow(found[i] - expected[i], 2);
            return std::sqrt(squares);
        };
        const double ours = distance(multiply(op));
        op.x = store_.make(Format::q8_0, {16, 512}, noise(5));  // what ggml multiplies by, at best
        EXPECT_LT(ours, 1.01 * distance(exact(op))) << info(format).name;
    }
}

TEST_P(Matmuls, ExtremeCodesDoNotOverflow) {
    for (const Format format : formats_) {
        if (is_float(format)) continue;
        for (const int byte : {0x00, 0x77, 0x7f, 0x80, 0xff}) {
            for (const int64_t tokens : {2, 20}) {
                const Matmul op = dense(format, tokens, 3, 256, [](auto, auto, int64_t token, auto) {
                    return token % 2 == 0 ? 1.0F : -1.0F;
                });
                std::fill_n(op.weights.data, 3 * op.weights.row_bytes(), static_cast<std::byte>(byte));
                for (int64_t at = 0; at < 3 * op.weights.row_bytes(); at += info(format).block_bytes)
                    set_scales(format, op.weights.data + at, [] { return 1.0F; });
                EXPECT_LT(error(op), 1e-5) << info(format).name << " of bytes " << byte;
            }
        }
    }
}

TEST_P(Matmuls, ATokenHasTheSameBitsInAnyBatchAndOnAnyThreads) {
    for (const Format format : formats_) {
        Matmul op = dense(format, 300, 70, 768, noise(6));
        const std::vector<float> all = multiply(op, 7);
        for (const int64_t tokens : {1, 3, 9}) {
            op.x.shape[2] = op.out.shape[2] = tokens;
            EXPECT_EQ(multiply(op, 1), std::vector(all.begin(), all.begin() + tokens * 70))
                << info(format).name;
        }
        op.x.data = op.x.row(0, 0, 291);
        EXPECT_EQ(multiply(op), std::vector(all.end() - 9 * 70, all.end())) << info(format).name;
    }
}

TEST_P(Matmuls, ATokenThatIsNotFiniteSpoilsOnlyItself) {
    for (const Format format : {Format::f16, Format::q8_0, Format::q4_k}) {
        const std::array odd{NAN, kInfinity, 0.0F, 1e-42F, 1e30F, 1.0F};
        const Matmul op = dense(format, odd.size(), 1, 256, [&](auto, auto, int64_t token, int64_t input) {
            return input == 37 ? odd[token] : 0.0F;
        });
        const std::vector<float> found = multiply(op);
        const std::vector<float> expected = exact(op);
        EXPECT_FALSE(std::isfinite(found[0]) || std::isfinite(found[1]));
        for (size_t token = 2; token < odd.size(); ++token)
            EXPECT_NEAR(found[token], expected[token], 1e-5 * std::abs(expected[token]) + 1e-30);
    }
}

TEST_P(Matmuls, AnyStridesAndOutputType) {
    const auto every_other_backwards = [](Tensor& tensor) {
        for (const int axis : {2, 3}) {
            tensor.shape[axis] /= 2;
            const int64_t steps = tensor.shape[axis] / (axis == 3 ? info(tensor.format).block_values : 1);
            tensor.data += (2 * steps - 1) * tensor.stride[axis];
            tensor.stride[axis] *= -2;
        }
    };
    for (const Format format : formats_) {
        for (const int64_t tokens : {2, 20}) {
            Matmul op = dense(format, 2 * tokens, 2 * 37, 2 * 512);
            op.out = store_.allocate(Format::f16, {2 * tokens, 2 * 37});
            for (Tensor* tensor : {&op.weights, &op.x, &op.out}) every_other_backwards(*tensor);
            fill(op.x, whole_numbers(7));
            EXPECT_LT(error(op), 1e-3) << info(format).name;
        }
    }
}

TEST_P(Matmuls, NothingIsReadButTheChosenExpert) {
    if (is_mirrored()) GTEST_SKIP() << "the test itself would copy all experts";
    for (const Format format : formats_) {
        for (const int64_t tokens : {1, 20}) {
            const Matmul alone = dense(format, tokens, 13, is_float(format) ? 253 : 256);
            const int64_t bytes = 13 * alone.weights.row_bytes();
            const int64_t stride = ceil_div(bytes, Pages::size());
            const Pages pages(3 * stride);
            pages.allow(stride, stride);
            for (std::byte* start : {pages.page(stride), pages.page(2 * stride) - bytes}) {
                std::copy_n(alone.weights.data, bytes, start);
                Matmul op{alone.weights, store_.make(Format::f32, {tokens, 1, alone.inputs()}, constant(0)),
                          store_.allocate(Format::f32, {tokens, 1, 13}),
                          store_.make(Format::i32, {tokens, 1}, constant(1))};
                std::copy_n(alone.x.data, tokens * alone.x.row_bytes(), op.x.data);
                op.weights.rank = 3;
                op.weights.shape[1] = 3;
                op.weights.stride[1] = bytes;
                op.weights.data = start - bytes;
                EXPECT_EQ(multiply(op), multiply(alone)) << info(format).name;
            }
        }
    }
}

TILEWISE_TEST_ON(fast_backends(), Matmuls);

}  // namespace
}  // namespace tilewise::test
