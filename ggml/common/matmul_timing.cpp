#include "common/matmul_timing.h"

#include <chrono>

#include "common/executor.h"
#include "common/matmul_table.h"
#include "common/trial_api.h"
#include "common/wrap.h"

namespace tilewise::ggml {
namespace {

// A 3B model's matrix.
constexpr int64_t kTimedInputs = 2048;
constexpr int64_t kTimedOutputs = 4096;
constexpr int64_t kPrefillTokens = 256;

// A model's weights come from memory. From a cache, decode would time only how they are unpacked.
constexpr size_t kColdBytes = size_t{192} << 20;

constexpr int kTimedRounds = 11;

Format format_named(std::string_view name) {
    const auto* found =
        std::ranges::find(kMatmulFormats, name, [](Format format) { return info(format).ggml_name; });
    require(found != kMatmulFormats.end(), "tilewise does not have that format");
    return *found;
}

class Contest : TrialApi {
public:
    Contest(const Dialect& dialect, Registry* cpu, std::string_view format, int threads) {
        isolate();
        type_ = info(format_named(format)).ggml_type;
        const char* name = host().type_name(type_);  // null for a number that is no longer used
        require(name != nullptr && name == format, "it does not have that format");
        // ggml quantizes to some formats only with an importance matrix.
        TensorStore store;
        const Tensor weights = random_weights(store, format_named(format), {kTimedOutputs, kTimedInputs}, 1);
        matrix_.assign(weights.data, weights.data + spanned_bytes(weights));
        stock_ = {start(cpu, threads), load_weights(repacker(cpu))};
        wrap_cpu(dialect, cpu, Policy());
        ours_ = {start(cpu, threads), load_weights(nullptr)};
    }

    double speedup(int64_t tokens) const {
        const size_t matrices = tokens == 1 ? ours_.weights.size() : 1;
        const auto [our_graph, our_result] = graph_of(ours_, matrices, tokens);
        const auto [stock_graph, stock_result] = graph_of(stock_, matrices, tokens);
        std::array<double, kTimedRounds> ratios{};
        for (double& ratio : ratios) {
            const double stock_seconds = seconds(stock_, stock_graph);
            ratio = stock_seconds / seconds(ours_, our_graph);
        }
        require(computed_nodes() > 0 && agree(values(our_result), values(stock_result)),
                "the results differ");
        std::ranges::sort(ratios);
        return ratios[kTimedRounds / 2];
    }

private:
    struct Side {
        Backend* backend = nullptr;
        std::vector<Node*> weights;
    };

    Node* new_matrix(Pool* pool) const {
        return new_tensor_4d(pool, type_, kTimedInputs, kTimedOutputs, 1, 1);
    }

    // The first of the CPU's extra buffer types that wants the weights, asked as llama.cpp's loader asks; or
    // null.
    BufferType* repacker(Registry* cpu) const {
        Device* device = host().backend_reg_dev_get(cpu, 0);
        void* list = host().backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
        Pool* pool = new_pool();
        Node* weights = new_matrix(pool);
        const Node* matmul =
            mul_mat(pool, weights, new_tensor_4d(pool, kF32, kTimedInputs, kPrefillTokens, 1, 1));
        BufferType** type =
            list != nullptr ? reinterpret_cast<BufferType** (*)(Device*)>(list)(device) : nullptr;
        for (; type != nullptr && *type != nullptr; ++type) {
            weights->buffer = backend_buft_alloc_buffer(*type, 0);
            if (backend_dev_supports_op(device, matmul)) return *type;
        }
        return nullptr;
    }

    std::vector<Node*> load_weights(BufferType* type) const {
        Pool* pool = new_pool();
        std::vector<Node*> weights(kColdBytes / matrix_.size());
        for (Node*& matrix : weights) matrix = new_matrix(pool);
        allocate(pool, type);
        for (Node* matrix : weights) backend_tensor_set(matrix, matrix_.data(), 0, matrix_.size());
        return weights;
    }

    std::pair<Graph*, const Node*> graph_of(const Side& side, size_t matrices, int64_t tokens) const {
        Pool* pool = new_pool();
        Graph* graph = new_graph(pool);
        Node* x = new_tensor_4d(pool, kF32, kTimedInputs, tokens, 1, 1);
        Node* result = nullptr;
        for (Node* weights : std::span(side.weights).first(matrices)) {
            result = mul_mat(pool, weights, x);
            build_forward_expand(graph, result);
        }
        allocate(pool);
        std::ranges::copy(noise(nelements(x)), values(x).begin());
        return {graph, result};
    }

    double seconds(const Side& side, Graph* graph) const {
        const auto begin = std::chrono::steady_clock::now();
        require(backend_graph_compute(side.backend, graph) == Status::success, "its CPU back end failed");
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
    }

    TILEWISE_HOST_FUNCTION(backend_buft_alloc_buffer, Buffer*(BufferType*, size_t));

    int32_t type_ = 0;
    std::vector<std::byte> matrix_;
    Side stock_, ours_;
};

}  // namespace

MatmulTiming time_matmul(const Dialect& dialect, Registry* cpu, std::string_view format, int threads) {
    const Contest contest(dialect, cpu, format, threads);
    return {contest.speedup(kPrefillTokens), contest.speedup(1)};
}

}  // namespace tilewise::ggml
