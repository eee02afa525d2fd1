// Decoder layers whose weights and cache live on a GPU. The graph is built once, and with a hint of 1 its
// commands are recorded once and replayed while the cache grows. Usage: example_replayed_decode [vulkan |
// cuda]
#include <cmath>
#include <deque>
#include <iostream>
#include <random>
#include <string_view>
#include <tilewise/tilewise.hpp>
#include <vector>

namespace {

constexpr int64_t kLayers = 2;
constexpr int64_t kHeads = 2;
constexpr int64_t kHeadSize = 32;
constexpr int64_t kWidth = kHeads * kHeadSize;
constexpr int64_t kPageSize = 16;
constexpr int32_t kSteps = 200;
constexpr int64_t kPages = kSteps / kPageSize + 1;

// The same memory as another shape.
tilewise_tensor viewed(const tilewise_tensor& tensor, std::initializer_list<int64_t> shape) {
    tilewise_tensor view = tilewise::dense_tensor(tensor.data, TILEWISE_F32, shape);
    view.buffer = tensor.buffer;
    return view;
}

class Model {
public:
    Model(tilewise::Context& context, tilewise_device device)
        : context_(context), device_(device), graph_(context) {
        const tilewise_tensor state = tilewise::dense_tensor(state_.data(), TILEWISE_F32, {1, kWidth});
        tilewise_tensor x = state;
        for (int64_t layer = 0; layer < kLayers; ++layer) {
            x = sum(x, attend(norm(x)));
            x = sum(x, feed_forward(norm(x)));
        }
        graph_.rms_norm(
            {.struct_size = sizeof(tilewise_rms_norm_desc), .x = &x, .out = &state, .epsilon = 1e-6});
    }

    // The graph reads the lengths and the page table anew at each run. Each step's output is the next one's
    // input.
    const std::vector<float>& decode() {
        cached_ = length_++;
        pages_[cached_ / kPageSize] = static_cast<int32_t>(kPages - 1 - cached_ / kPageSize);
        graph_.run();
        return state_;
    }

private:
    tilewise_tensor project(const tilewise_tensor& x, int64_t outputs) {
        std::vector<float> values(outputs * x.shape[1]);
        for (float& value : values) value = std::normal_distribution<float>(0, 0.2F)(random_);
        tilewise::Buffer& buffer = buffers_.emplace_back(context_, device_, 4 * values.size());
        buffer.write(0, values.data(), 4 * values.size());
        const tilewise_tensor weights = buffer.tensor(TILEWISE_F32, {outputs, x.shape[1]});
        const tilewise_tensor out = graph_.temporary(TILEWISE_F32, {1, outputs});
        graph_.matmul(
            {.struct_size = sizeof(tilewise_matmul_desc), .weights = &weights, .x = &x, .out = &out});
        return out;
    }

    // Without weights of its own on the device, the very first norm runs on the CPU, where its input is.
    tilewise_tensor norm(const tilewise_tensor& x) {
        const tilewise_tensor out = graph_.temporary(TILEWISE_F32, {1, kWidth});
        graph_.rms_norm(
            {.struct_size = sizeof(tilewise_rms_norm_desc), .x = &x, .out = &out, .epsilon = 1e-6});
        return out;
    }

    tilewise_tensor sum(const tilewise_tensor& a, const tilewise_tensor& b) {
        graph_.add({.struct_size = sizeof(tilewise_add_desc), .a = &a, .b = &b, .out = &b});
        return b;
    }

    tilewise_tensor attend(const tilewise_tensor& x) {
        const auto in_heads = [&] { return viewed(project(x, kWidth), {1, 1, kHeads, kHeadSize}); };
        const auto cache = [&] {
            return buffers_.emplace_back(context_, device_, 2 * kPages * kPageSize * kWidth)
                .tensor(TILEWISE_F16, {kPages, kPageSize, kHeads, kHeadSize});
        };
        const tilewise_tensor q = in_heads();
        const tilewise_tensor k = in_heads();
        const tilewise_tensor v = in_heads();
        const tilewise_tensor k_cache = cache();
        const tilewise_tensor v_cache = cache();
        const tilewise_tensor table = tilewise::dense_tensor(pages_.data(), TILEWISE_I32, {1, kPages});
        const tilewise_tensor cached = tilewise::dense_tensor(&cached_, TILEWISE_I32, {1});
        const tilewise_tensor length = tilewise::dense_tensor(&length_, TILEWISE_I32, {1});
        const tilewise_sequences before{
            .struct_size = sizeof before, .lengths = &cached, .page_table = &table};
        const tilewise_sequences after{.struct_size = sizeof after, .lengths = &length, .page_table = &table};
        const tilewise_tensor out = graph_.temporary(TILEWISE_F32, {1, 1, kHeads, kHeadSize});
        graph_.append({.struct_size = sizeof(tilewise_append_desc),
                       .k = &k,
                       .v = &v,
                       .k_cache = &k_cache,
                       .v_cache = &v_cache,
                       .cache_sequences = &before});
        graph_.attention({.struct_size = sizeof(tilewise_attention_desc),
                          .q = &q,
                          .k = &k_cache,
                          .v = &v_cache,
                          .out = &out,
                          .key_sequences = &after});
        return project(viewed(out, {1, kWidth}), kWidth);
    }

    tilewise_tensor feed_forward(const tilewise_tensor& x) {
        const tilewise_tensor gate = project(x, 2 * kWidth);
        const tilewise_tensor up = project(x, 2 * kWidth);
        graph_.gate({.struct_size = sizeof(tilewise_gate_desc),
                     .gate = &gate,
                     .up = &up,
                     .out = &up,
                     .activation = TILEWISE_ACTIVATION_SILU});
        return project(up, kWidth);
    }

    tilewise::Context& context_;
    tilewise_device device_;
    std::mt19937 random_;
    std::deque<tilewise::Buffer> buffers_;
    std::vector<float> state_ = std::vector<float>(kWidth, 1);
    std::vector<int32_t> pages_ = std::vector<int32_t>(kPages);
    int32_t cached_ = 0;
    int32_t length_ = 0;
    tilewise::OpGraph graph_;
};

}  // namespace

int main(int argc, char** argv) {
    try {
        const std::string name = argc > 1 ? argv[1] : "cpu";
        tilewise_device device = name == "vulkan" ? TILEWISE_DEVICE_VULKAN : TILEWISE_DEVICE_CPU;
        if (name == "cuda") device = TILEWISE_DEVICE_CUDA;
        tilewise::Context context;
        context.set(TILEWISE_SETTING_DEVICES, (device == TILEWISE_DEVICE_CPU ? name : name + ",cpu").c_str());
        Model replayed(context, device);
        Model direct(context, device);
        for (int32_t step = 0; step < kSteps; ++step) {
            context.set_batch_hint(1);
            const std::vector<float>& state = replayed.decode();
            context.set_batch_hint(512);  // wrong, which costs the replay and nothing else
            if (state != direct.decode() || !std::isnormal(state[0]))
                throw std::runtime_error("the results differ");
        }
        std::cout << kSteps << " steps gave the same results under both hints\n";
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
