#include <gmock/gmock.h>

#include <cmath>
#include <tilewise/tilewise.hpp>

namespace tilewise::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class GraphApi : public testing::Test {
protected:
    template <class Call>
    static void expect_refusal(const char* start, Call call) {
        EXPECT_THAT(call, testing::ThrowsMessage<Exception>(testing::StartsWith(start)));
    }

    static tilewise_add_desc sum(const tilewise_tensor& a, const tilewise_tensor& b,
                                 const tilewise_tensor& out) {
        return {sizeof(tilewise_add_desc), &a, &b, &out};
    }

    std::array<float, 2> values_{3, -4};
    std::array<float, 2> result_{7, 7};
    tilewise_tensor x_ = dense_tensor(values_.data(), TILEWISE_F32, {1, 2});
    tilewise_tensor out_ = dense_tensor(result_.data(), TILEWISE_F32, {1, 2});
    Context context_;
    OpGraph graph_{context_};
};

TEST_F(GraphApi, TheSmallOpsRunAlone) {
    context_.rms_norm({sizeof(tilewise_rms_norm_desc), &x_, &x_, &out_, 3.5});
    EXPECT_THAT(result_, ElementsAre(2.25, 4));
    context_.add(sum(x_, out_, out_));
    EXPECT_THAT(result_, ElementsAre(5.25, 0));
    for (const auto& [activation, second] : {std::pair{TILEWISE_ACTIVATION_NONE, 16.0F},
                                             {TILEWISE_ACTIVATION_SILU, 0.287779F},
                                             {TILEWISE_ACTIVATION_GELU_TANH, 0.000281F}}) {
        context_.gate({sizeof(tilewise_gate_desc), &x_, &x_, &out_, activation});
        EXPECT_NEAR(result_[1], second, 1e-6);
    }
}

TEST_F(GraphApi, TheSmallOpsNameAWrongArgument) {
    const tilewise_tensor three = dense_tensor(values_.data(), TILEWISE_F16, {3});
    const tilewise_tensor whole = dense_tensor(values_.data(), TILEWISE_I32, {2});
    const tilewise_tensor first_of_out = dense_tensor(result_.data(), TILEWISE_F32, {1});
    expect_refusal("b: its shape", [&] { context_.add(sum(x_, three, out_)); });
    expect_refusal("a: its type", [&] { context_.add(sum(whole, x_, out_)); });
    expect_refusal("out: its memory overlaps that of b", [&] { context_.add(sum(x_, first_of_out, out_)); });
    expect_refusal("up: must not be null", [&] {
        context_.gate({sizeof(tilewise_gate_desc), &x_, nullptr, &out_});
    });
    expect_refusal("activation:", [&] { context_.gate({sizeof(tilewise_gate_desc), &x_, &x_, &out_, 3}); });
    for (const double epsilon : {-1.0, 1e300, double{NAN}})
        expect_refusal("epsilon:", [&] {
            context_.rms_norm({sizeof(tilewise_rms_norm_desc), &x_, nullptr, &out_, epsilon});
        });
    EXPECT_THAT(result_, Each(7));
}

TEST_F(GraphApi, ReadsItsTensorsAtEachRunAndMayGrow) {
    graph_.run();
    const tilewise_tensor twice = graph_.temporary(TILEWISE_F16, {1, 2});
    graph_.add(sum(x_, x_, twice));
    graph_.add(sum(twice, x_, out_));
    graph_.run();
    EXPECT_THAT(result_, ElementsAre(9, -12));
    values_ = {1, 2};
    graph_.add(sum(out_, twice, out_));
    graph_.run();
    EXPECT_THAT(result_, ElementsAre(5, 10));
}

TEST_F(GraphApi, ATemporaryServesOnlyItsGraphAndOnlyOnceWritten) {
    const tilewise_tensor temporary = graph_.temporary(TILEWISE_F32, {1, 2});
    tilewise_tensor longer = temporary;
    longer.strides[1] = 8;
    expect_refusal("b: no earlier op writes", [&] { graph_.add(sum(x_, temporary, out_)); });
    expect_refusal("out: it does not lie within", [&] { graph_.add(sum(x_, x_, longer)); });
    expect_refusal("out: only its graph's", [&] { context_.add(sum(x_, x_, temporary)); });
    expect_refusal("out: it is a temporary of another graph",
                   [&] { OpGraph(context_).add(sum(x_, x_, temporary)); });
    expect_refusal("buffer:", [&] {
        throw_on_failure(tilewise_buffer_read(temporary.buffer, 0, result_.data(), 4, nullptr));
    });
    expect_refusal("tensor:", [&] { graph_.temporary(TILEWISE_I32, {1}); });
    expect_refusal("tensor:", [&] { graph_.temporary(TILEWISE_F32, {1 << 30, 1 << 20}); });
    expect_refusal("desc:", [&] { throw_on_failure(tilewise_graph_add(graph_.handle(), nullptr)); });
    expect_refusal("graph:", [&] { throw_on_failure(tilewise_graph_run(nullptr)); });
    graph_.run();
    EXPECT_THAT(result_, Each(7));
}

TEST_F(GraphApi, AWrongIndexStopsTheRunBeforeItsFirstOp) {
    int32_t expert = 0;
    float product = 0;
    const tilewise_tensor experts = dense_tensor(&expert, TILEWISE_I32, {1, 1});
    const tilewise_tensor row = dense_tensor(values_.data(), TILEWISE_F32, {1, 1, 2});
    const tilewise_tensor out = dense_tensor(&product, TILEWISE_F32, {1, 1, 1});
    graph_.add(sum(x_, x_, out_));
    graph_.matmul({sizeof(tilewise_matmul_desc), &row, &row, &out, &experts});
    const tilewise_tensor over_the_index = dense_tensor(&expert, TILEWISE_F32, {1, 1, 1});
    expect_refusal("out: its memory overlaps an earlier op's indices",
                   [&] { graph_.add(sum(out, out, over_the_index)); });
    expert = 1;
    expect_refusal("experts: entry [0, 0] is 1, but there are 1 experts (in op 1", [&] { graph_.run(); });
    EXPECT_THAT(result_, Each(7));
    expert = 0;
    graph_.run();
    EXPECT_EQ(product, 25);
}

}  // namespace
}  // namespace tilewise::test
