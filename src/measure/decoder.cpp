#include "measure/decoder.h"

#include <cmath>

#include "samples/random_weights.h"

namespace tilewise::measure {
namespace {

constexpr int64_t kHeadSize = 32;
constexpr int64_t kPageSize = 16;
constexpr int64_t kExperts = 4;
constexpr int64_t kChoices = 2;

// The same values, which must have no gaps, in another shape.
Tensor reshaped(const Tensor& tensor, const std::vector<int64_t>& shape) {
    const auto rank = static_cast<int>(shape.size());
    Shape strides{};
    dense_strides("tensor", tensor.format, rank, shape.data(), strides.data());
    Tensor view = make_tensor("tensor", tensor.data, tensor.format, rank, shape.data(), strides.data());
    view.buffer = tensor.buffer;
    return view;
}

Filler counting_from(int64_t first) {
    return [=](int64_t, int64_t, int64_t, int64_t index) { return static_cast<float>(first + index); };
}

}  // namespace

Decoder::Decoder(const Sizes& sizes, Homes homes) : sizes_(sizes), homes_(std::move(homes)) {
    input_ = store_.allocate(Format::f32, {sizes.tokens, sizes.width});
    result = store_.allocate(Format::f32, {sizes.tokens, sizes.width});
    cached_ = store_.allocate(Format::i32, {1});
    lengths_ = store_.allocate(Format::i32, {1});
    pages_ = store_.allocate(Format::i32, {1, ceil_div(sizes.most_keys, kPageSize)});
    positions_ = store_.allocate(Format::i32, {sizes.tokens});
    experts_ = store_.allocate(Format::i32, {sizes.tokens, kChoices});
    shares_ = store_.allocate(Format::f32, {sizes.tokens, kChoices, 1});
    const auto rotary_table = [&](float phase) {
        return homes_.weights(store_.make(
            Format::f32, {sizes.most_keys, kHeadSize / 2},
            [=](int64_t, int64_t, int64_t position, int64_t pair) {
                return std::cos(static_cast<float>(position) * std::exp2(-0.8F * static_cast<float>(pair)) -
                                phase);
            }));
    };
    cosines_ = rotary_table(0);
    sines_ = rotary_table(std::acos(0.0F));
    start_step(0);

    Tensor x = input_;
    for (int64_t layer = 0; layer < sizes.layers; ++layer) {
        x = apply(RowOp::Kind::add, x, attend(norm(x)));
        x = apply(RowOp::Kind::add, x, feed_forward(norm(x), layer + 1 == sizes.layers));
    }
    ops.emplace_back(RowOp{RowOp::Kind::rms_norm, x, std::nullopt, result, 1e-6F});
}

void Decoder::start_step(int64_t cached) {
    fill(input_, noise(cached));
    fill(shares_, noise(cached + 1));
    fill(cached_, counting_from(cached));
    fill(lengths_, counting_from(cached + sizes_.tokens));
    fill(positions_, counting_from(cached));
    fill(experts_, [&](int64_t, int64_t, int64_t token, int64_t choice) {
        return static_cast<float>((cached + token * token + choice) % kExperts);
    });
    // Pages are handed out from the last, and only once they are needed.
    fill(pages_, [&](int64_t, int64_t, int64_t, int64_t entry) {
        return entry * kPageSize < cached + sizes_.tokens ? static_cast<float>(pages_.shape[3] - 1 - entry)
                                                          : -1;
    });
}

Tensor Decoder::temporary(const std::vector<int64_t>& shape) const {
    return homes_.temporary(reshaped({}, shape));
}

Tensor Decoder::weights(const std::vector<int64_t>& shape) {
    return homes_.weights(random_weights(store_, sizes_.weights, shape, ++seed_));
}

Tensor Decoder::project(const Tensor& x, int64_t outputs, bool by_experts) {
    const Matmul op = by_experts
                          ? Matmul{weights({kExperts, outputs, x.shape[3]}), x,
                                   temporary({sizes_.tokens, kChoices, outputs}), experts_}
                          : Matmul{weights({outputs, x.shape[3]}), x, temporary({sizes_.tokens, outputs})};
    ops.emplace_back(op);
    return op.out;
}

Tensor Decoder::apply(RowOp::Kind kind, const Tensor& first, const Tensor& second) {
    const Tensor out = temporary({first.shape.end() - first.rank, first.shape.end()});
    ops.emplace_back(RowOp{kind, first, second, out, kind == RowOp::Kind::rms_norm ? 1e-6F : 0});
    return out;
}

// Its weights are small, so that the matmuls after it are of unit scale.
Tensor Decoder::norm(const Tensor& x) {
    const float scale = 1 / std::sqrt(static_cast<float>(sizes_.width));
    return apply(RowOp::Kind::rms_norm, x,
                 homes_.weights(store_.make(Format::f32, {sizes_.width}, noise(++seed_, scale))));
}

Tensor Decoder::attend(const Tensor& x) {
    const int64_t heads = sizes_.width / kHeadSize;
    const auto in_heads = [&](int64_t count) {
        return reshaped(project(x, count * kHeadSize), {1, sizes_.tokens, count, kHeadSize});
    };
    const auto cache = [&] {
        return homes_.cache(
            store_.make(Format::f16, {pages_.shape[3], kPageSize, heads / 2, kHeadSize}, noise(++seed_)));
    };
    const Append keep{.k = in_heads(heads / 2),
                      .k_cache = cache(),
                      .v = in_heads(heads / 2),
                      .v_cache = cache(),
                      .cache_sequences = {.lengths = cached_, .page_table = pages_},
                      .rotary_cos = cosines_,
                      .rotary_sin = sines_};
    ops.emplace_back(keep);
    // An append into a temporary rotates the queries.
    const Append rotate{.k = in_heads(heads),
                        .k_cache = temporary({1, sizes_.tokens, heads, kHeadSize}),
                        .rotary_cos = cosines_,
                        .rotary_sin = sines_,
                        .rotary_positions = positions_};
    ops.emplace_back(rotate);
    const Attention attention{.q = rotate.k_cache,
                              .k = keep.k_cache,
                              .v = *keep.v_cache,
                              .out = temporary({1, sizes_.tokens, heads, kHeadSize}),
                              .rules = {.causal = true},
                              .key_sequences = {.lengths = lengths_, .page_table = pages_}};
    ops.emplace_back(attention);
    return project(reshaped(attention.out, {sizes_.tokens, sizes_.width}), sizes_.width);
}

Tensor Decoder::feed_forward(const Tensor& x, bool by_experts) {
    const Tensor input = by_experts ? reshaped(x, {sizes_.tokens, 1, sizes_.width}) : x;
    const Tensor gate = project(input, 2 * sizes_.width, by_experts);
    const Tensor hidden = apply(RowOp::Kind::silu, gate, project(input, 2 * sizes_.width, by_experts));
    const Tensor out = project(hidden, sizes_.width, by_experts);
    if (!by_experts) return out;
    const Tensor shared = apply(RowOp::Kind::mul, out, shares_);
    return reshaped(apply(RowOp::Kind::add, slice(shared, 2, 0, 1), slice(shared, 2, 1, 1)),
                    {sizes_.tokens, sizes_.width});
}

}  // namespace tilewise::measure
