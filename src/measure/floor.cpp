#include "measure/floor.h"

#include <atomic>

#include "backends/cpu/kernel_set.h"

namespace tilewise::measure {
namespace {

constexpr int64_t kMemoryFloats = int64_t{96} << 20;
constexpr int64_t kSteps = 4'000'000;
constexpr int kChains = 12;
constexpr int kStreams = 4;

// Read and written at run time, so that the compiler can fold nothing away.
std::atomic<float> opaque{1e-9F};

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

template <class Vector>
struct Loops {
    static constexpr int kLanes = sizeof(Vector) / sizeof(float);

    [[gnu::always_inline]] static void multiply_add() {
        const Vector small = Vector{} + opaque.load();
        const Vector nearly_one = 1.0F - small;
        Vector chains[kChains];
        for (int chain = 0; chain < kChains; ++chain) chains[chain] = small + static_cast<float>(chain);
        for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
            for (Vector& chain : chains) chain = chain * nearly_one + small;
        }
        Vector sum{};
        for (const Vector& chain : chains) sum += chain;
        if (sum[0] + sum[kLanes - 1] < 0) opaque = 0;
    }

    [[gnu::always_inline]] static void read(const float* data, int64_t count) {
        const int64_t length = count / kStreams;
        Vector sums[kStreams] = {};
        for (int64_t i = 0; i + kLanes <= length; i += kLanes) {
#pragma GCC unroll 4
            for (int s = 0; s < kStreams; ++s)
                sums[s] += *reinterpret_cast<const Vector*>(data + s * length + i);
        }
        const Vector sum = sums[0] + sums[1] + sums[2] + sums[3];
        if (sum[0] + sum[kLanes - 1] < 0) opaque = 0;
    }
};

struct Ceilings {
    int lanes;
    void (*multiply_add)();
    void (*read)(const float*, int64_t);
};

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] void multiply_add_avx2() { Loops<Floats8>::multiply_add(); }
[[gnu::target("avx2,fma")]] void read_avx2(const float* data, int64_t count) {
    Loops<Floats8>::read(data, count);
}
[[gnu::target("avx512f")]] void multiply_add_avx512() { Loops<Floats16>::multiply_add(); }
[[gnu::target("avx512f")]] void read_avx512(const float* data, int64_t count) {
    Loops<Floats16>::read(data, count);
}
#endif

Ceilings widest_loops() {
#ifdef __x86_64__
    const std::string_view name = cpu::best_kernels().name;
    if (name.starts_with("avx512")) return {16, multiply_add_avx512, read_avx512};
    if (name.starts_with("avx")) return {8, multiply_add_avx2, read_avx2};
#endif
    return {4, Loops<Floats4>::multiply_add, Loops<Floats4>::read};
}

}  // namespace

Floor::Floor(Threads threads)
    : threads_(threads), memory_(reinterpret_cast<float*>(buffer_.reserve(kMemoryFloats * sizeof(float)))) {
    std::fill_n(memory_, kMemoryFloats, 1.0F);
}

double Floor::seconds(const Workload& work) const {
    const Ceilings loops = widest_loops();
    const double spinning =
        seconds_of([&] { threads_.parallel_for(threads_.count(), [&](int) { loops.multiply_add(); }); });
    const double reading = seconds_of([&] {
        threads_.parallel_ranges(kMemoryFloats / 1024, 1, [&](int64_t first, int64_t end) {
            loops.read(memory_ + first * 1024, (end - first) * 1024);
        });
    });
    const Attention& op = work.op;
    const auto multiply_adds =
        static_cast<double>(work.visible_cells * op.heads() * (op.key_size() + op.value_size()));
    const auto bytes =
        static_cast<double>(work.visible_keys * op.kv_heads() * (op.k.row_bytes() + op.v.row_bytes()));
    return std::max(
        spinning * multiply_adds / static_cast<double>(kSteps * kChains * loops.lanes * threads_.count()),
        reading * bytes / static_cast<double>(kMemoryFloats * sizeof(float)));
}

}  // namespace tilewise::measure
