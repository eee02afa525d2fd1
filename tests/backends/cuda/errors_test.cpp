// Indices that only the kernels can check, and the driver's own errors.
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/gpu.h"
#include "backends/cuda/on_a_stream.h"
#include "core/error.h"
#include "cuda_header.h"
#include "measure/mirror.h"
#include "support/batch.h"

namespace tilewise::test {
namespace {

using CudaErrors = OnAStream;

// Under the sanitizers, this also shows that nothing is touched out of bounds.
TEST_P(CudaErrors, AWrongIndexIsReportedOnceByName) {
    const std::vector<Fault> faults{
        {"offsets",
         [](ServingStep& s) {
             s.tokens.offsets = s.ints({0, 1, 0});
         }},
        {"offsets",
         [](ServingStep& s) {
             s.tokens.offsets = s.ints({0, 1, 4});
         }},
        {"offsets",
         [](ServingStep& s) {
             s.tokens.offsets = s.ints({INT32_MIN, 1, 3});
         }},
        {"lengths",
         [](ServingStep& s) {
             s.after.lengths = s.ints({16, 33});
         }},
        {"lengths",
         [](ServingStep& s) {
             s.after.lengths = s.ints({-1, 18});
         }},
        {"lengths",
         [](ServingStep& s) {
             s.before.lengths = s.ints({15, 31});
         }},
        {"left_padding",
         [](ServingStep& s) {
             s.after.left_padding = s.ints({17, 0});
         }},
        {"rows",
         [](ServingStep& s) {
             s.after.rows = s.ints({0, 2});
         }},
        {"rows",
         [](ServingStep& s) {
             s.before.rows = s.ints({-1, 1});
         }},
        {"page_table",
         [](ServingStep& s) {
             s.after.lengths = s.ints({17, 18});
         }},
        {"page_table",
         [](ServingStep& s) {
             s.before.page_table = s.ints({2, 2}, {2, -1, 3, 4});
         }},
        {"first_positions",
         [](ServingStep& s) {
             s.attention.first_positions = s.ints({0, INT32_MAX});
         }},
        {"mask",
         [](ServingStep& s) {
             s.attention.mask = s.floats({2, 17});
         }},
        {"slot_mapping",
         [](ServingStep& s) {
             s.append.cache_sequences = nullptr, s.append.slot_mapping = s.ints({0, 64, -1});
         }},
        {"rotary_positions",
         [](ServingStep& s) {
             s.append.rotary_cos = s.append.rotary_sin = s.floats({17, 4});
         }},
    };
    for (const Fault& fault : faults) {
        SCOPED_TRACE(testing::Message() << "fault " << &fault - faults.data());
        ServingStep step;
        fault.spoil(step);
        move_to_gpu(step);
        // Whichever call comes first after the GPU has found it.
        tilewise_status status = tilewise_append(context_.handle(), &step.append);
        if (status == TILEWISE_OK) status = wait();
        if (status == TILEWISE_OK) status = tilewise_attention(context_.handle(), &step.attention);
        if (status == TILEWISE_OK) status = wait();
        EXPECT_EQ(status, TILEWISE_INVALID_ARGUMENT);
        EXPECT_THAT(tilewise_last_error(), testing::StartsWith(fault.message_start));
        TILEWISE_FROM_DRIVER(cuStreamSynchronize)(stream_);
        EXPECT_EQ(wait(), TILEWISE_OK);
    }
}

TEST_P(CudaErrors, AWrongExpertIsReportedByTheNextCall) {
    ServingStep step;
    const tilewise_matmul_desc desc{sizeof desc, step.floats({2, 3, 8}), step.floats({1, 1, 8}),
                                    step.floats({1, 2, 3}), step.ints({1, 2}, {1, 2})};
    move_to_gpu(step);
    context_.matmul(desc);
    TILEWISE_FROM_DRIVER(cuStreamSynchronize)(stream_);
    for (size_t output = 0; output < 6; ++output)
        EXPECT_EQ(std::isnan(read(desc.out, 4 * output)), output >= 3);
    EXPECT_EQ(tilewise_attention(context_.handle(), &step.attention), TILEWISE_INVALID_ARGUMENT);
    EXPECT_THAT(tilewise_last_error(), testing::StartsWith("experts"));
    EXPECT_THAT(tilewise_last_error(), testing::HasSubstr("matmul call 1 of the 1"));
    EXPECT_EQ(tilewise_attention(context_.handle(), &step.attention), TILEWISE_OK);
}

TEST_P(CudaErrors, TheRowsThatNeedAWrongIndexBecomeNan) {
    struct WrongIndex {
        std::array<bool, 3> is_nan;  // for each token
        void (*spoil)(ServingStep&);
    };
    const std::vector<WrongIndex> cases{
        {{true, true, true},
         [](ServingStep& s) {
             s.tokens.offsets = s.ints({0, 1, 4});
         }},
        {{true, true, true},
         [](ServingStep& s) {
             s.tokens.offsets = s.ints({2, 1, 3});
         }},
        {{true, false, false},
         [](ServingStep& s) {
             s.tokens.lengths = s.ints({2, 2});
         }},
        {{false, true, true},
         [](ServingStep& s) {
             s.tokens.lengths = s.ints({1, -1});
         }},
        {{false, true, true},
         [](ServingStep& s) {
             s.after.lengths = s.ints({16, 33});
         }},
        {{true, false, false},
         [](ServingStep& s) {
             s.after.left_padding = s.ints({17, 0});
         }},
        {{false, true, true},
         [](ServingStep& s) {
             s.after.rows = s.ints({0, 2});
         }},
        {{true, false, false},
         [](ServingStep& s) {
             s.after.lengths = s.ints({17, 18});
         }},
        {{false, true, true},
         [](ServingStep& s) {
             s.attention.first_positions = s.ints({0, INT32_MAX});
         }},
        {{false, true, true},
         [](ServingStep& s) {
             s.attention.mask = s.floats({2, 17});
         }},
    };
    for (const WrongIndex& each : cases) {
        SCOPED_TRACE(testing::Message() << "case " << &each - cases.data());
        ServingStep step;
        each.spoil(step);
        move_to_gpu(step);
        context_.attention(step.attention);
        EXPECT_EQ(wait(), TILEWISE_INVALID_ARGUMENT);
        for (size_t token = 0; token < 3; ++token) {
            const float last = read(step.out, (token + 1) * step.out->strides[1] - 4);
            EXPECT_TRUE(each.is_nan[token] ? std::isnan(last) : last == 0) << token;
            EXPECT_EQ(std::isnan(read(step.lse, 3 * step.lse->strides[1] + 4 * token)), each.is_nan[token])
                << token;
        }
    }
}

// With two processors, a block goes on from a spoiled tile to a sound one. With many, the tiles are split.
TEST_P(CudaErrors, AWrongPageSpoilsOnlyItsSequenceInEveryKernel) {
    for (const auto& [format, queries, warpgroups] : {std::tuple{Format::f16, 1, false},
                                                      {Format::f16, 20, false},
                                                      {Format::f16, 20, true},
                                                      {Format::f32, 3, false}}) {
        for (const auto& [key, processors] : {std::pair{0, 2}, {0, 64}, {599, 2}, {599, 64}}) {
            SCOPED_TRACE(
                text(info(format).name, ", ", queries, " queries, key ", key, ", ", processors, " SMs"));
            const Batch batch(noise_sequences({.heads = 2, .kv_heads = 2, .k = format, .q = format},
                                              {{queries, 600}, {queries, 70}, {queries, 70}, {queries, 9}}),
                              {}, {Packing::paged});
            const Tensor& table = *batch.op.key_sequences.page_table;
            std::memset(table.data + key / batch.op.k.shape[1] * table.stride[3], 0xff,
                        info(table.format).block_bytes);
            cuda::CudaBackend backend({warpgroups, processors});
            measure::Mirror mirror(backend);
            Attention op = mirror.of(batch.op);
            for (const Named& index : indices_of(&op))
                const_cast<Tensor&>(*index.tensor) = mirror.copy(*index.tensor, Access::read);
            run_one(backend, &op);
            EXPECT_THROW(backend.wait(), InvalidArgument);
            mirror.fetch();
            for (const RowIndex row : batch.op.all_rows()) {
                const Slot slot = batch.op.query_sequences.locate(op.q, row.batch, row.token);
                ASSERT_EQ(std::isnan(batch.op.out.value(slot.row, slot.column, row.head, 63)),
                          row.batch == 0);
            }
        }
    }
}

TEST_P(CudaErrors, AKeyWithAWrongRotaryPositionIsCachedAsNan) {
    ServingStep step;
    step.append.rotary_cos = step.append.rotary_sin = step.floats({17, 4});
    move_to_gpu(step);
    context_.append(step.append);
    EXPECT_EQ(wait(), TILEWISE_INVALID_ARGUMENT);
    context_.attention(step.attention);
    EXPECT_FLOAT_EQ(result(step, 0), 1.0F / 16);
    EXPECT_TRUE(std::isnan(result(step, 2)));
}

TEST_P(CudaErrors, TheErrorNamesTheFirstFaultyCall) {
    ServingStep step;
    tilewise_sequences too_long = step.after;
    too_long.lengths = step.ints({16, 33});
    tilewise_attention_desc wrong = step.attention;
    wrong.key_sequences = &too_long;
    move_to_gpu(step);
    const auto expect_error = [&](const char* call) {
        EXPECT_EQ(wait(), TILEWISE_INVALID_ARGUMENT);
        EXPECT_THAT(tilewise_last_error(), testing::HasSubstr(call));
    };
    serve(step);
    context_.attention(wrong);
    expect_error("in attention call 2 of the 2 ");

    const Captured graph = capture([&] {
        serve(step);
        context_.attention(wrong);
        context_.attention(wrong);
    });
    replay(graph, stream_);
    expect_error("in a replay of attention call 4 of the 5 ");

    OpGraph ops(context_);
    ops.append(step.append);
    ops.attention(wrong);
    ops.run();
    expect_error("in the attention that is op 1 of a graph's run");
}

// In a child, since the loss is the process's.
bool loses_the_device(int error) {
    const pid_t child = fork();
    if (child == 0) {
        try {
            cuda::Gpu::check(static_cast<CUresult>(error), "testing");
        } catch (const std::exception&) {
            _exit(cuda::Gpu::obstacle() ? 0 : 1);
        }
        _exit(1);
    }
    int status = 1;
    waitpid(child, &status, 0);
    return status == 0;
}

TEST_P(CudaErrors, EachErrorThatTheHeaderCallsFatalLosesTheDevice) {
    std::ifstream header(kCudaHeader);
    if (!header) GTEST_SKIP() << "the toolkit is not on this machine";
    int fatal = 0;
    bool must_relaunch = false;
    for (std::string line; std::getline(header, line);) {
        if (line.find("/**") != std::string::npos) must_relaunch = false;
        if (line.find("relaunched") != std::string::npos) must_relaunch = true;
        if (!must_relaunch || !line.starts_with("    CUDA_ERROR_")) continue;
        EXPECT_TRUE(loses_the_device(std::stoi(line.substr(line.find('=') + 1)))) << line;
        ++fatal;
    }
    EXPECT_GE(fatal, 12);
    EXPECT_FALSE(loses_the_device(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES));
}

TILEWISE_TEST_ON_CUDA(CudaErrors);

}  // namespace
}  // namespace tilewise::test
