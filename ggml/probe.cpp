#include "probe.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "child_process.h"
#include "core/error.h"
#include "core/half.h"
#include "usage.h"

namespace tilewise::ggml {
namespace {

constexpr std::chrono::seconds kTimeLimit{20};
constexpr std::string_view kPassed = "passed ";

int version_on_trial = 0;

// Runs in the child, and so frees nothing.
class Trial {
public:
    explicit Trial(const TrialApi& api) : api_(api) {}

    void run(Backend* ours, Backend* cpu) const {
        compare(ours, cpu);
        api_.backend_free(ours);
    }

private:
    template <class Value, class Generate>
    void fill(Node* node, Generate generate) const {
        std::vector<Value> values(api_.nelements(node));
        for (size_t i = 0; i < values.size(); ++i) values[i] = generate(static_cast<float>(i));
        api_.backend_tensor_set(node, values.data(), 0, values.size() * sizeof(Value));
    }

    std::vector<float> read(const Node* node) const {
        std::vector<float> values(api_.nelements(node));
        api_.backend_tensor_get(node, values.data(), 0, values.size() * sizeof(float));
        return values;
    }

    // Every source and parameter is in play, so a change in the meaning of any shows as a difference.
    void compare(Backend* ours, Backend* cpu) const {
        constexpr size_t kGraphSize = 2048;
        Pool* pool = api_.new_pool();
        Node* q = api_.new_tensor_4d(pool, kF32, 64, 3, 6, 2);
        Node* k = api_.new_tensor_4d(pool, kF32, 64, 40, 2, 2);
        Node* v = api_.new_tensor_4d(pool, kF32, 32, 40, 2, 2);
        Node* mask = api_.new_tensor_4d(pool, kF16, 40, 3, 1, 2);
        Node* sinks = api_.new_tensor_4d(pool, kF32, 6, 1, 1, 1);
        Node* out = api_.flash_attn_ext(pool, q, k, v, mask, 0.3F, 4.0F, 2.0F);
        api_.flash_attn_ext_add_sinks(out, sinks);
        Graph* graph = api_.new_graph(pool);
        api_.build_forward_expand(graph, out);
        require(api_.backend_alloc_ctx_tensors(pool, cpu) != nullptr, "it could not allocate");

        const auto noise = [](float i) { return 2 * std::sin(0.01F * i * i + i); };
        for (Node* node : {q, k, v, sinks}) fill<float>(node, noise);
        fill<uint16_t>(mask, [&](float i) { return float_to_f16(noise(i) > 1 ? -INFINITY : noise(i)); });
        require(api_.backend_graph_compute(cpu, graph) == Status::success, "its CPU backend failed");
        const std::vector<float> expected = read(out);

        fill<float>(out, [](float) { return NAN; });
        std::array backends{ours, cpu};
        Scheduler* scheduler = api_.backend_sched_new(backends.data(), nullptr, 2, kGraphSize, false, true);
        require(api_.backend_sched_graph_compute(scheduler, graph) == Status::success && has_computed(),
                "its scheduler did not run the plugin");
        const auto close = [](float a, float b) { return std::abs(a - b) < 1e-2F; };
        require(std::equal(expected.begin(), expected.end(), read(out).begin(), close),
                "its attention differs");
    }

    const TrialApi& api_;
};

std::string try_plugin(void (*trial)(const TrialApi&), const TrialApi& api) {
    api.isolate_child();
    try {
        trial(api);
        return text(kPassed, version_on_trial);
    } catch (const UnknownHost& error) {
        return error.what();
    }
}

}  // namespace

ProbeResult probe_host(void (*trial)(const TrialApi&)) {
    using Outcome = ProbeResult::Outcome;
    std::optional<TrialApi> api;
    try {
        api.emplace();
    } catch (const UnknownHost& error) {
        return {Outcome::not_run, 0, error.what()};
    }
    const std::optional<std::string> answer =
        run_in_child([&](int output) { dprintf(output, "%s", try_plugin(trial, *api).c_str()); }, kTimeLimit);
    if (!answer) return {Outcome::not_run, 0, "no child process could be started"};
    if (answer->starts_with(kPassed)) return {Outcome::passed, std::stoi(answer->substr(kPassed.size())), {}};
    return {Outcome::failed, 0, answer->empty() ? "it crashed or hung" : *answer};
}

int api_version_on_trial() { return version_on_trial; }

void put_on_trial(int api_version) { version_on_trial = api_version; }

void compare_attention(const TrialApi& api, Backend* ours, Backend* cpu) { Trial(api).run(ours, cpu); }

}  // namespace tilewise::ggml
