#include "race.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <random>
#include <tilewise/tilewise.hpp>
#include <vector>

#include "child_process.h"
#include "core/scratch.h"
#include "node_view.h"
#include "trial_api.h"
#include "weight_buffers.h"

namespace tilewise::ggml {
namespace {

constexpr int64_t kOutputs = 512;
constexpr int64_t kInputs = 2048;
constexpr int64_t kDistinctRows = 16;  // quantizing is slow
constexpr int kRounds = 15;
// With one token both sides wait for memory, and noise must not decide the tie.
constexpr double kTie = 1.1;
constexpr std::chrono::seconds kTimeLimit{10};

void fill_with_noise(float* values, int64_t count) {
    std::minstd_rand random(count);
    std::generate_n(values, count, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
}

// A model's weights come from memory. From a cache, one token would time only how they are unpacked.
void evict(const void* data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += kCacheLine) {
        [[maybe_unused]] const std::byte* line = static_cast<const std::byte*>(data) + at;
#ifdef __x86_64__
        __builtin_ia32_clflush(line);
#elif defined(__aarch64__)
        asm volatile("dc civac, %0" : : "r"(line) : "memory");
#endif
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

// Both round their inputs to int8, each in its own way.
bool agree(const std::vector<float>& ours, const float* theirs) {
    double difference = 0;
    double size = 0;
    for (size_t i = 0; i < ours.size(); ++i) {
        difference += std::pow(ours[i] - theirs[i], 2);
        size += std::pow(theirs[i], 2);
    }
    return std::sqrt(difference / size) < 0.02;
}

// Runs in the child, and so frees nothing.
class Race {
public:
    explicit Race(int32_t type) : type_(type) {
        context_.set_threads(1);
        std::vector<float> rows(kDistinctRows * kInputs);
        fill_with_noise(rows.data(), kDistinctRows * kInputs);
        std::vector<std::byte> packed(rows.size() * sizeof(float));
        packed.resize(quantize_chunk(type, rows.data(), packed.data(), 0, kDistinctRows, kInputs, nullptr));
        for (int64_t output = 0; output < kOutputs; output += kDistinctRows)
            weights_.insert(weights_.end(), packed.begin(), packed.end());
    }

    bool is_won(int64_t tokens) {
        Pool* weight_pool = api_.new_pool();
        Pool* pool = api_.new_pool();
        Node* weights = api_.new_tensor_4d(weight_pool, type_, kInputs, kOutputs, 1, 1);
        Node* x = api_.new_tensor_4d(pool, kF32, kInputs, tokens, 1, 1);
        Node* out = mul_mat(pool, weights, x);
        Graph* graph = api_.new_graph(pool);
        api_.build_forward_expand(graph, out);
        BufferType* repacker = repacker_of(*out);
        backend_alloc_ctx_tensors_from_buft(weight_pool,
                                            repacker != nullptr ? repacker : host().cpu_buffer_type());
        api_.backend_alloc_ctx_tensors(pool, cpu_);
        api_.backend_tensor_set(weights, weights_.data(), 0, weights_.size());
        fill_with_noise(static_cast<float*>(x->data), kInputs * tokens);

        std::vector<float> results(tokens * kOutputs);
        tilewise_tensor unpacked = view_of(*weights, {1, 0});
        unpacked.data = weights_.data();
        const tilewise_tensor inputs = view_of(*x, {1, 0});
        const tilewise_tensor outputs = dense_tensor(results.data(), TILEWISE_F32, {tokens, kOutputs});
        const tilewise_matmul_desc desc{sizeof desc, &unpacked, &inputs, &outputs};

        using Clock = std::chrono::steady_clock;
        Clock::duration ours = Clock::duration::max();
        Clock::duration theirs = ours;
        for (int round = 0; round < kRounds; ++round) {
            evict(weights->data, weights_.size());
            evict(weights_.data(), weights_.size());
            const Clock::time_point start = Clock::now();
            api_.backend_graph_compute(cpu_, graph);
            const Clock::time_point between = Clock::now();
            context_.matmul(desc);
            ours = std::min(ours, Clock::now() - between);
            theirs = std::min(theirs, between - start);
        }
        return ours < theirs * (tokens == 1 ? kTie : 1) &&
               agree(results, static_cast<const float*>(out->data));
    }

private:
    TILEWISE_HOST_FUNCTION(quantize_chunk,
                           size_t(int32_t, const float*, void*, int64_t, int64_t, int64_t, const float*));
    TILEWISE_HOST_FUNCTION(mul_mat, Node*(Pool*, Node*, Node*));
    TILEWISE_HOST_FUNCTION(backend_alloc_ctx_tensors_from_buft, Buffer*(Pool*, BufferType*));

    TrialApi api_;
    Backend* cpu_ = api_.start_on_one_thread(weights_api().backend_dev_by_type(DeviceType::cpu));
    int32_t type_;
    std::vector<std::byte> weights_;
    Context context_;
};

}  // namespace

bool wins_race(int32_t type) {
    const auto race = [&](int output) {
        TrialApi().isolate_child();
        omp_set_num_threads(1);  // repacking for AMX would wait for threads that were not copied
        Race contest(type);
        if (contest.is_won(1) && contest.is_won(32)) dprintf(output, "won");
    };
    return run_in_child(race, kTimeLimit) == "won";
}

}  // namespace tilewise::ggml
