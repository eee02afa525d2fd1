// The C API with everything on the GPU: streams, capture, and indices that only the kernels can check.
#include <cuda.h>
#include <gmock/gmock.h>

#include "api/serving_step.h"
#include "bench/mirror.h"
#include "core/error.h"
#include "cuda_emulator/controls.h"
#include "schedule/scheduler.h"
#include "support/cuda.h"

namespace tilewise::test {
namespace {

class CudaStreams : public CudaTest {
protected:
    void SetUp() override {
        context_.set(TILEWISE_SETTING_DEVICES, "cuda");
        CUcontext primary = nullptr;
        ASSERT_EQ(TILEWISE_FROM_DRIVER(cuInit)(0), CUDA_SUCCESS);
        TILEWISE_FROM_DRIVER(cuDevicePrimaryCtxRetain)(&primary, 0);
        TILEWISE_FROM_DRIVER(cuCtxPushCurrent)(primary);
        ASSERT_EQ(TILEWISE_FROM_DRIVER(cuStreamCreate)(&stream_, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
        throw_on_failure(tilewise_cuda_set_stream(context_.handle(), stream_));
    }
    void TearDown() override {
        TILEWISE_FROM_DRIVER(cuStreamDestroy)(stream_);
        CUcontext popped = nullptr;
        TILEWISE_FROM_DRIVER(cuCtxPopCurrent)(&popped);
    }

    // Each gets a buffer of just its size.
    void move_to_gpu(ServingStep& step) {
        for (tilewise_tensor& tensor : step.tensors) {
            const size_t bytes = tensor.shape[0] * tensor.strides[0];
            Buffer& buffer = buffers_.emplace_back(context_, TILEWISE_DEVICE_CUDA, bytes);
            buffer.write(0, tensor.data, bytes);
            tensor.data = tilewise_buffer_data(buffer.handle());
            tensor.buffer = buffer.handle();
        }
    }

    static void overwrite(const tilewise_tensor* indices, const std::vector<int32_t>& values) {
        throw_on_failure(tilewise_buffer_write(const_cast<tilewise_buffer*>(indices->buffer), 0,
                                               values.data(), 4 * values.size(), nullptr));
    }

    // Q = 0, so it is the share of the token's keys that are new.
    static float result(const ServingStep& step, size_t token) {
        float value = 0;
        throw_on_failure(
            tilewise_buffer_read(step.out->buffer, token * step.out->strides[1], &value, 4, nullptr));
        return value;
    }

    void serve(const ServingStep& step) {
        context_.append(step.append);
        context_.attention(step.attention);
    }
    tilewise_status wait() { return tilewise_cuda_wait(context_.handle()); }

    Context context_;
    CUstream stream_ = nullptr;
    std::deque<Buffer> buffers_;
};

TEST_P(CudaStreams, ACallNeitherWaitsNorAllocates) {
    if (!is_emulated()) GTEST_SKIP() << "only the emulator counts those";
    ServingStep step;
    move_to_gpu(step);
    serve(step);
    const auto counts = [] {
        return std::array{TILEWISE_FROM_DRIVER(tilewise_emulator_synchronizations)(),
                          TILEWISE_FROM_DRIVER(tilewise_emulator_allocations)(),
                          TILEWISE_FROM_DRIVER(tilewise_emulator_runs)("")};
    };
    const auto before = counts();
    serve(step);
    EXPECT_EQ(counts(), before);
    EXPECT_EQ(result(step, 0), ServingStep::kUntouched)
        << "the default stream does not wait for the caller's";
    ASSERT_EQ(wait(), TILEWISE_OK);
    EXPECT_FLOAT_EQ(result(step, 0), 1.0F / 16);
}

// These are the context's first calls, so it allocates during the capture. In a process of its own, so do the
// self-tests.
TEST_P(CudaStreams, ACapturedStepIsReplayedWithNewLengthsAndPages) {
    ServingStep step;
    move_to_gpu(step);
    CUgraph graph = nullptr;
    ASSERT_EQ(TILEWISE_FROM_DRIVER(cuStreamBeginCapture)(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL),
              CUDA_SUCCESS);
    serve(step);
    ASSERT_EQ(TILEWISE_FROM_DRIVER(cuStreamEndCapture)(stream_, &graph), CUDA_SUCCESS);
    CUgraphExec executable = nullptr;
    ASSERT_EQ(TILEWISE_FROM_DRIVER(cuGraphInstantiateWithFlags)(&executable, graph, 0), CUDA_SUCCESS);
    context_ = Context();  // the graph outlives it

    overwrite(step.table, {2, 1, 3, 0});
    for (int32_t added = 0; added < 4; ++added) {
        overwrite(step.before.lengths, {15 + added, 16 + 2 * added});
        overwrite(step.after.lengths, {16 + added, 18 + 2 * added});
        ASSERT_EQ(TILEWISE_FROM_DRIVER(cuGraphLaunch)(executable, stream_), CUDA_SUCCESS);
        ASSERT_EQ(TILEWISE_FROM_DRIVER(cuStreamSynchronize)(stream_), CUDA_SUCCESS);
        EXPECT_FLOAT_EQ(result(step, 0), (1.0F + added) / (16 + added));
        EXPECT_FLOAT_EQ(result(step, 2), (2.0F + 2 * added) / (18 + 2 * added));
    }
    TILEWISE_FROM_DRIVER(cuGraphExecDestroy)(executable);
    TILEWISE_FROM_DRIVER(cuGraphDestroy)(graph);
}

TEST_P(CudaStreams, ACallThatMustWaitIsRefusedDuringACaptureAndLeavesItWhole) {
    ServingStep step;
    tilewise_attention_desc masked = step.attention;
    masked.mask = step.floats({2, 18});
    move_to_gpu(step);
    step.attention.sinks = step.floats({4});
    CUgraph graph = nullptr;
    ASSERT_EQ(TILEWISE_FROM_DRIVER(cuStreamBeginCapture)(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL),
              CUDA_SUCCESS);
    EXPECT_THROW(AttentionPlan(context_, masked), Exception);
    EXPECT_EQ(tilewise_attention(context_.handle(), &step.attention), TILEWISE_UNSUPPORTED);
    EXPECT_THAT(tilewise_last_error(), testing::StartsWith("stream: it is being captured"));
    ASSERT_EQ(TILEWISE_FROM_DRIVER(cuStreamEndCapture)(stream_, &graph), CUDA_SUCCESS);
    TILEWISE_FROM_DRIVER(cuGraphDestroy)(graph);
    EXPECT_EQ(tilewise_attention(context_.handle(), &step.attention), TILEWISE_OK);
}

// Under the sanitizers, this also shows that nothing is touched out of bounds.
TEST_P(CudaStreams, AWrongIndexIsReportedOnceByName) {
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

TEST_P(CudaStreams, AWrongExpertIsReportedByTheNextCall) {
    ServingStep step;
    const tilewise_matmul_desc desc{sizeof desc, step.floats({2, 3, 8}), step.floats({1, 1, 8}),
                                    step.floats({1, 2, 3}), step.ints({1, 2}, {1, 2})};
    move_to_gpu(step);
    context_.matmul(desc);
    TILEWISE_FROM_DRIVER(cuStreamSynchronize)(stream_);
    EXPECT_EQ(tilewise_attention(context_.handle(), &step.attention), TILEWISE_INVALID_ARGUMENT);
    EXPECT_THAT(tilewise_last_error(), testing::StartsWith("experts"));
    EXPECT_EQ(tilewise_attention(context_.handle(), &step.attention), TILEWISE_OK);
}

TEST_P(CudaStreams, IndicesAreAllOnTheGpuOrNone) {
    ServingStep step;
    move_to_gpu(step);
    step.after.lengths = step.ints({16, 18});
    EXPECT_EQ(tilewise_attention(context_.handle(), &step.attention), TILEWISE_INVALID_ARGUMENT);
    EXPECT_THAT(tilewise_last_error(), testing::StartsWith("key_sequences: it has indices in host memory"));

    context_.set(TILEWISE_SETTING_DEVICES, "cpu");
    EXPECT_EQ(tilewise_append(context_.handle(), &step.append), TILEWISE_UNSUPPORTED);
    EXPECT_THAT(tilewise_last_error(), testing::HasSubstr("cpu: the indices are on cuda"));
}

// The emulator's memory is the host's, so these indices lie at an address that nobody can read.
TEST_P(CudaStreams, TheHostNeverReadsIndicesOnTheGpu) {
    Settings settings;
    settings.set(Setting::devices, "cuda,cpu");
    Scheduler scheduler(settings);
    const auto buffer = scheduler.allocate(Device::cuda, 1);
    const Tensor unreadable{
        std::bit_cast<std::byte*>(uintptr_t{64}), Format::i32, 1, {1, 1, 1, 1}, {}, buffer.get()};
    Problem problem({.queries = 64, .keys = 64});
    problem.set_mask([](auto...) { return true; });
    Attention& op = problem.op;
    op.query_sequences.lengths = op.key_sequences.lengths = op.first_positions = unreadable;
    check_description(op);
    EXPECT_THROW(scheduler.place(&op), Unsupported) << "its cache is on the host";

    bench::Mirror mirror(scheduler.usable(Device::cuda));
    op = mirror.of(op);
    EXPECT_EQ(scheduler.plan_ahead(op, 0).device(), Device::cuda);
    HeldGraph held;
    held.graph.add(op);
    EXPECT_EQ(scheduler.schedule(held).stretches().size(), 1U);
}

TEST_P(CudaStreams, TheCpuWaitsForTheStreamBeforeItCopies) {
    ServingStep step;
    move_to_gpu(step);
    serve(step);
    context_.set(TILEWISE_SETTING_DEVICES, "cpu");
    const tilewise_tensor* doubled = step.floats({1, 3, 4, 32});
    context_.add({sizeof(tilewise_add_desc), step.out, step.out, doubled});
    EXPECT_FLOAT_EQ(ServingStep::value(doubled, 0), 2.0F / 16);
}

TEST_P(CudaStreams, OnlyTheGpusMemoryCanBeWrappedAndOverlapsStillShow) {
    Buffer owner(context_, TILEWISE_DEVICE_CUDA, 64);
    std::array<float, 16> on_host{};
    tilewise_buffer* wrapped = nullptr;
    EXPECT_EQ(tilewise_cuda_wrap(context_.handle(), on_host.data(), 64, &wrapped), TILEWISE_INVALID_ARGUMENT);
    EXPECT_THAT(tilewise_last_error(), testing::StartsWith("data: "));
    ASSERT_EQ(tilewise_cuda_wrap(context_.handle(), tilewise_buffer_data(owner.handle()), 64, &wrapped),
              TILEWISE_OK);

    const tilewise_tensor weights = owner.tensor(TILEWISE_F32, {4, 4});
    tilewise_tensor out = weights;
    out.buffer = wrapped;
    const tilewise_matmul_desc desc{sizeof desc, &weights, &weights, &out};
    EXPECT_EQ(tilewise_matmul(context_.handle(), &desc), TILEWISE_INVALID_ARGUMENT);
    EXPECT_THAT(tilewise_last_error(), testing::StartsWith("out: its memory overlaps"));
    tilewise_buffer_destroy(wrapped);
    owner.read(0, on_host.data(), 64);
}

TILEWISE_TEST_ON_CUDA(CudaStreams);

}  // namespace
}  // namespace tilewise::test
