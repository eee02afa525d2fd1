// Attention problems on the GPU, for problem.py. It reaches the switches that the public API does not have.
#include <cmath>

#include "backends/cuda/cuda_backend.h"
#include "measure/accuracy.h"
#include "measure/resident.h"
#include "measure/workload.h"

namespace tilewise::measure {

// problem.py repeats these four.
struct GpuShape {
    int64_t heads, kv_heads, head_size, queries, keys, page_size, causal;
    const char* mask;
};

struct GpuSwitches {
    int64_t block_mask, decode_kernel, wgmma;
};

struct GpuAddresses {
    std::byte *q, *k, *v, *out, *mask, *lengths, *page_table;
};

struct GpuVerdict {
    double error;
    int64_t correct;
};

namespace {

// Never destroyed, since the driver may be gone by then.
cuda::CudaBackend& backend() {
    static auto* const made = new cuda::CudaBackend;
    return *made;
}

// All in f16, which every peer takes, and with dense queries.
Workload make_half_workload(const GpuShape& shape) {
    Workload work = describe_case({.heads = shape.heads,
                                   .kv_heads = shape.kv_heads,
                                   .head_size = shape.head_size,
                                   .queries = shape.queries,
                                   .keys = shape.keys,
                                   .mask = parse_mask("mask", shape.mask),
                                   .paging = {shape.page_size}});
    work.op.query_sequences = {};
    work.op.rules.causal = shape.causal != 0;
    for (uint32_t seed = 0; Tensor * tensor : {&work.op.q, &work.op.k, &work.op.v, &work.op.out})
        *tensor = work.store.make(Format::f16, {tensor->shape.begin(), tensor->shape.end()}, noise(++seed));
    return work;
}

// A GEMV reads its weights once and writes next to nothing. Filling the cache by writing would leave dirty
// lines, and whatever is timed next would pay for storing them.
class Evictor {
public:
    explicit Evictor(int64_t bytes) {
        constexpr int64_t kInputs = 4096;
        const int64_t outputs = ceil_div(bytes, 2 * kInputs);
        TensorStore store;
        const auto input = [&](int64_t rows) {
            return mirror_.copy(store.make(Format::f16, {rows, kInputs}, noise(1)), Access::read);
        };
        op_ = {input(outputs), input(1),
               mirror_.copy(store.make(Format::f32, {1, outputs}, noise(2)), Access::read)};
    }

    void run() { run_one(backend(), &op_); }

private:
    Mirror mirror_{backend()};
    Matmul op_;
};

template <class Body>
const char* failure_of(Body body) noexcept {
    static std::string message;
    try {
        body();
        return nullptr;
    } catch (const std::exception& error) {
        message = error.what();
        return message.c_str();
    }
}

}  // namespace

class GpuProblem {
public:
    explicit GpuProblem(const GpuShape& shape)
        : work_(make_half_workload(shape)), resident_(with_indices(mirror_, mirror_.of(work_.op))) {
        check_description(resident_);
    }

    GpuAddresses addresses() const {
        const auto address = [](const std::optional<Tensor>& tensor) {
            return tensor ? tensor->data : nullptr;
        };
        return {resident_.q.data,
                resident_.k.data,
                resident_.v.data,
                resident_.out.data,
                address(resident_.mask),
                address(resident_.key_sequences.lengths),
                address(resident_.key_sequences.page_table)};
    }

    void run(const GpuSwitches& switches) {
        backend().tuning().warpgroups = switches.wgmma != 0;
        run_one(backend(), &resident_,
                {.techniques = {.block_mask = switches.block_mask != 0,
                                .decode_kernel = switches.decode_kernel != 0}});
    }

    // Some rows are held to float64, and all of them must have been written over the NaNs that were there.
    GpuVerdict judge() {
        constexpr int64_t kCheckedRows = 256;
        backend().wait();
        mirror_.fetch();
        const Attention& op = work_.op;
        std::vector<float> values(op.value_size());
        for (const RowIndex row : op.all_rows()) {
            op.out.read_row(op.query_row(op.out, row), values.data());
            if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
                return {INFINITY, 0};
        }
        const Accuracy accuracy = measure_accuracy(op, kCheckedRows);
        return {accuracy.overall, accuracy.within(tolerance(op)) ? 1 : 0};
    }

private:
    Workload work_;
    Mirror mirror_{backend()};
    Attention resident_;
};

// Each returns null, or why it failed. Work goes to the default stream, and only judging waits for it.
#pragma GCC visibility push(default)
extern "C" {

const char* gpu_bench_open(const GpuShape* shape, GpuProblem** problem, GpuAddresses* addresses) {
    return failure_of([&] {
        *problem = new GpuProblem(*shape);
        *addresses = (*problem)->addresses();
    });
}

const char* gpu_bench_close(GpuProblem* problem) {
    return failure_of([&] { delete problem; });
}

const char* gpu_bench_run(GpuProblem* problem, const GpuSwitches* switches) {
    return failure_of([&] { problem->run(*switches); });
}

const char* gpu_bench_judge(GpuProblem* problem, GpuVerdict* verdict) {
    return failure_of([&] { *verdict = problem->judge(); });
}

// The first call fixes the size.
const char* gpu_bench_evict(int64_t bytes) {
    return failure_of([&] {
        static auto* const evictor = new Evictor(bytes);
        evictor->run();
    });
}
}
#pragma GCC visibility pop

}  // namespace tilewise::measure
