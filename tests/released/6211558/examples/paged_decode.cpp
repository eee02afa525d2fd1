// Continuous batching over a paged cache. Requests join the batch when there are pages for them, bring their
// prompt in one step and then one token a step, and give their pages back when they finish.
//
// In place of a model, Q and K are zero and V counts up, so that every output can be checked.
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>
#include <tilewise/tilewise.hpp>
#include <vector>

namespace {

constexpr int kLayers = 2;
constexpr int kHeads = 4;
constexpr int kKvHeads = 2;
constexpr int kHeadSize = 32;
constexpr int kPages = 12;
constexpr int kPageSize = 16;

struct Request {
    int id;
    int prompt_length;
    int final_length;
    int cached = 0;
    std::vector<int32_t> pages;

    int new_tokens() const { return cached == 0 ? prompt_length : 1; }
    int pages_needed() const { return (final_length + kPageSize - 1) / kPageSize; }
    float value(int layer, int position) const {
        return static_cast<float>(200 * id + 100 * layer + position);
    }
};

struct LayerCache {
    std::vector<uint16_t> keys = std::vector<uint16_t>(size_t{kPages} * kPageSize * kKvHeads * kHeadSize);
    std::vector<uint16_t> values = keys;
};

// The new tokens of all requests lie end to end.
struct BatchIndices {
    explicit BatchIndices(const std::vector<Request>& batch) {
        for (const Request& request : batch) {
            offsets.push_back(offsets.back() + request.new_tokens());
            old_lengths.push_back(request.cached);
            new_lengths.push_back(request.cached + request.new_tokens());
            page_table.insert(page_table.end(), request.pages.begin(), request.pages.end());
            page_table.resize(old_lengths.size() * kPages, -1);
        }
    }

    std::vector<int32_t> offsets{0}, old_lengths, new_lengths, page_table;
};

std::vector<float> new_values(const std::vector<Request>& batch, int layer) {
    std::vector<float> values;
    for (const Request& request : batch) {
        for (int position = request.cached; position < request.cached + request.new_tokens(); ++position) {
            values.insert(values.end(), size_t{kKvHeads} * kHeadSize, request.value(layer, position));
        }
    }
    return values;
}

// Each token must give the mean of its request's values so far.
void check_outputs(const std::vector<Request>& batch, int layer, const float* out) {
    for (const Request& request : batch) {
        for (int position = request.cached; position < request.cached + request.new_tokens(); ++position) {
            const float mean = (request.value(layer, 0) + request.value(layer, position)) / 2;
            for (int i = 0; i < kHeads * kHeadSize; ++i) {
                if (!(std::abs(*out++ - mean) < 0.01F)) throw std::runtime_error("an output is wrong");
            }
        }
    }
}

void step(tilewise::Context& context, const std::vector<Request>& batch, std::vector<LayerCache>& caches) {
    using tilewise::dense_tensor;
    const BatchIndices indices(batch);
    const auto size = static_cast<int64_t>(batch.size());
    const auto offsets = dense_tensor(indices.offsets.data(), TILEWISE_I32, {size + 1});
    const auto old_lengths = dense_tensor(indices.old_lengths.data(), TILEWISE_I32, {size});
    const auto new_lengths = dense_tensor(indices.new_lengths.data(), TILEWISE_I32, {size});
    const auto table = dense_tensor(indices.page_table.data(), TILEWISE_I32, {size, kPages});
    const tilewise_sequences packed{.struct_size = sizeof packed, .offsets = &offsets};
    const tilewise_sequences before{
        .struct_size = sizeof before, .lengths = &old_lengths, .page_table = &table};
    const tilewise_sequences after{
        .struct_size = sizeof after, .lengths = &new_lengths, .page_table = &table};

    // A plan needs no data but the indices, so each layer fills in its own values and cache later.
    const int64_t tokens = indices.offsets.back();
    const std::vector<float> zeros(tokens * kHeads * kHeadSize);
    std::vector<float> result(zeros.size());
    const auto q = dense_tensor(zeros.data(), TILEWISE_F32, {1, tokens, kHeads, kHeadSize});
    const auto out = dense_tensor(result.data(), TILEWISE_F32, {1, tokens, kHeads, kHeadSize});
    const auto k = dense_tensor(zeros.data(), TILEWISE_F32, {1, tokens, kKvHeads, kHeadSize});
    auto v = dense_tensor(nullptr, TILEWISE_F32, {1, tokens, kKvHeads, kHeadSize});
    auto k_cache = dense_tensor(nullptr, TILEWISE_F16, {kPages, kPageSize, kKvHeads, kHeadSize});
    auto v_cache = k_cache;
    const tilewise_append_desc append{.struct_size = sizeof append,
                                      .k = &k,
                                      .v = &v,
                                      .k_cache = &k_cache,
                                      .v_cache = &v_cache,
                                      .new_sequences = &packed,
                                      .cache_sequences = &before};
    const tilewise_attention_desc attention{.struct_size = sizeof attention,
                                            .q = &q,
                                            .k = &k_cache,
                                            .v = &v_cache,
                                            .out = &out,
                                            .causal = 1,
                                            .query_sequences = &packed,
                                            .key_sequences = &after};
    tilewise::AttentionPlan plan(context, attention);

    for (int layer = 0; layer < kLayers; ++layer) {
        std::vector<float> values = new_values(batch, layer);
        v.data = values.data();
        k_cache.data = caches[layer].keys.data();
        v_cache.data = caches[layer].values.data();
        context.append(append);
        plan.run(attention);
        check_outputs(batch, layer, result.data());
    }
}

void serve(std::deque<Request> waiting) {
    tilewise::Context context;
    std::vector<LayerCache> caches(kLayers);
    std::deque<int32_t> free_pages(kPages);
    std::iota(free_pages.begin(), free_pages.end(), 0);
    std::vector<Request> batch;

    for (int steps = 1; !waiting.empty() || !batch.empty(); ++steps) {
        while (!waiting.empty() && waiting.front().pages_needed() <= std::ssize(free_pages)) {
            Request& request = batch.emplace_back(waiting.front());
            waiting.pop_front();
            request.pages.assign(free_pages.begin(), free_pages.begin() + request.pages_needed());
            free_pages.erase(free_pages.begin(), free_pages.begin() + request.pages_needed());
        }
        step(context, batch, caches);
        for (Request& request : batch) {
            request.cached += request.new_tokens();
            if (request.cached < request.final_length) continue;
            free_pages.insert(free_pages.end(), request.pages.begin(), request.pages.end());
            std::printf("request %d finished at step %d\n", request.id, steps);
        }
        std::erase_if(batch, [](const Request& request) { return request.cached == request.final_length; });
    }
}

}  // namespace

int main() {
    try {
        serve({{0, 40, 70}, {1, 5, 12}, {2, 64, 80}, {3, 17, 33}, {4, 90, 96}, {5, 1, 20}});
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
    return 0;
}
