#include "support/random_problem.h"

#include <rapidcheck.h>

#include <cmath>
#include <numeric>

#include "core/error.h"

namespace tilewise::test {
namespace {

Draws current_draws;

int64_t pick_head_size(Format format) {
    const int64_t size = one_in(3) ? pick(4, 130) : pick_from<int64_t>({64, 32, 80, 128, 128, 192, 576});
    return round_up(size, info(format).block_values);
}

Sizes pick_sizes() {
    Sizes sizes;
    pick_formats(sizes, 3);
    sizes.key_size = pick_head_size(sizes.k);
    sizes.value_size = std::max<int64_t>(pick_head_size(sizes.v), 16);
    sizes.batches = one_in(4) ? pick(2, 3) : 1;
    sizes.kv_heads = pick(1, 3);
    sizes.heads = sizes.kv_heads * (one_in(8) ? pick(9, 70) : pick(1, 8));
    sizes.queries = one_in(2) ? pick(5, 140) : pick(1, 4);
    const int64_t per_key = sizes.batches * sizes.queries * sizes.heads * (sizes.key_size + sizes.value_size);
    sizes.keys = pick(0, std::clamp<int64_t>(current_draws.max_products / per_key, 20, 1500));
    return sizes;
}

// The same values with the axes in another order in memory, some reversed, unaligned, and with NaN in the
// gaps.
Tensor scatter(const Tensor& dense, TensorStore& store) {
    if (dense.empty()) return dense;
    const FormatInfo& format = info(dense.format);
    std::array<int, kMaxRank> order{3, 2, 1, 0};
    std::swap(order[1], order[pick(1, 3)]);
    if (one_in(4)) std::swap(order[0], order[pick(1, 3)]);

    Tensor moved = dense;
    Shape steps = dense.shape;
    steps[3] /= format.block_values;
    int64_t bytes = format.block_bytes;
    int64_t start = pick(0, 3);
    for (const int axis : order) {
        const bool reversed = one_in(6);
        const int64_t stride = reversed ? -bytes : bytes;
        moved.stride[axis] = steps[axis] == 1 ? 0 : stride;
        start += reversed ? (steps[axis] - 1) * bytes : 0;
        bytes = bytes * steps[axis] + (one_in(2) ? pick(1, 9) : 0);
    }
    const Tensor memory = store.make(Format::boolean, {bytes + 3}, constant(0));
    std::fill_n(memory.data, bytes + 3, std::byte{0xff});
    moved.data = memory.data + start;
    for (int64_t row = 0; row < steps[0] * steps[1] * steps[2]; ++row) {
        const auto [i, j, k] =
            std::array{row / steps[2] / steps[1], row / steps[2] % steps[1], row % steps[2]};
        for (int64_t block = 0; block < steps[3]; ++block) {
            std::copy_n(dense.row(i, j, k) + block * dense.stride[3], format.block_bytes,
                        moved.row(i, j, k) + block * moved.stride[3]);
        }
    }
    return moved;
}

// Rectangles of any size at unaligned places, each hidden, clear or biased, over a ground of one kind.
Filler rectangles(int64_t tokens, int64_t keys) {
    struct Rectangle {
        int64_t top, bottom, left, right, kind;
    };
    std::vector<Rectangle> drawn{{0, tokens, 0, keys, pick(0, 2)}};
    for (int64_t left = pick(1, 8); left > 0; --left) {
        const int64_t top = pick(-8, tokens - 1);
        const int64_t start = pick(-64, keys);
        drawn.push_back({top, top + pick(1, 80), start, start + pick(1, 400), pick(0, 2)});
    }
    return [drawn, bias = noise(9)](int64_t batch, int64_t head, int64_t token, int64_t key) {
        const int64_t shifted = key + 37 * batch + 11 * head;
        int64_t kind = 0;
        for (const Rectangle& r : drawn) {
            if (token >= r.top && token < r.bottom && shifted >= r.left && shifted < r.right) kind = r.kind;
        }
        return std::array{0.0F, -kInfinity, bias(0, 0, 0, 0)}[kind];
    };
}

void add_mask(Problem& problem) {
    Attention& op = problem.op;
    const std::vector<int64_t> shape{one_in(2) ? op.batches() : 1, one_in(5) ? op.heads() : 1,
                                     one_in(8) ? 1 : op.max_queries(), one_in(20) ? 1 : op.max_keys()};
    const Format format = one_in(4) ? Format::boolean : pick_float();
    op.mask = problem.store.make(format, shape, pick_pattern(shape[2], shape[3]));
    if (is_float(format) && one_in(4))
        op.mask_scales = problem.store.make(Format::f32, {op.heads()}, noise(4));
}

void add_terms(Problem& problem) {
    Attention& op = problem.op;
    const auto per_head = [&](const Filler& filler) {
        return problem.store.make(pick_float(), {one_in(2) ? op.batches() : 1, op.heads()}, filler);
    };
    if (one_in(4)) op.sinks = per_head(noise(5, 2));
    if (one_in(5))
        op.alibi_slopes = per_head([slope = noise(6, 0.01F)](auto... at) { return std::abs(slope(at...)); });
    pick_scale_and_rules(op);
}

}  // namespace

int64_t pick(int64_t minimum, int64_t maximum) {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(minimum, maximum + 1));
}

int pick_threads() { return static_cast<int>(pick(0, 3) == 3 ? pick(5, 64) : pick(1, 4)); }
Format pick_float() { return pick_from({Format::f32, Format::f16, Format::bf16}); }
Format pick_cache() {
    const Format format = one_in(2) ? kCacheFormats[pick(0, kCacheFormats.size() - 1)] : pick_float();
    return decodes(current_draws.device, format) ? format : pick_float();
}

void draw_for(Draws draws) { current_draws = draws; }

void pick_formats(Sizes& sizes, int64_t odds) {
    using enum Format;
    if (current_draws.quantized) {
        const auto pick_one = [] {
            return pick_from({q8_0, q8_0, q8_0, q4_0, q4_0, q4_1, q5_0, q5_1, iq4_nl});
        };
        sizes.k = pick_one();
        sizes.v = one_in(odds) ? pick_one() : sizes.k;
        if (one_in(6)) (one_in(2) ? sizes.k : sizes.v) = f32;
        return;
    }
    if (current_draws.favours_halves && !one_in(8)) {
        const bool narrow = one_in(2);
        const auto pick_one = [&] {
            return narrow ? pick_from({f16, f16, f8_e4m3}) : pick_from({bf16, bf16, f8_e4m3, q8_0, q4_0});
        };
        sizes.k = pick_one();
        sizes.v = one_in(odds) ? pick_one() : sizes.k;
        sizes.q = narrow ? pick_from({f16, f16, bf16, f32}) : pick_from({bf16, bf16, f16});
        return;
    }
    if (current_draws.only_bf16_keys) {
        sizes.k = bf16;
        sizes.v = one_in(odds) ? pick_cache() : bf16;
        sizes.q = one_in(4) ? pick_float() : bf16;
        return;
    }
    sizes.k = one_in(4) ? f32 : pick_cache();
    sizes.v = one_in(odds) ? pick_cache() : sizes.k;
    sizes.q = one_in(4) ? pick_float() : f32;
}

Filler pick_pattern(int64_t tokens, int64_t keys) {
    if (!one_in(3)) return rectangles(tokens, keys);
    if (one_in(3)) {
        return [coin = noise(3), odds = static_cast<float>(pick(-15, 15)) / 10](auto...) {
            return coin(0, 0, 0, 0) > odds ? 0.0F : -kInfinity;
        };
    }
    // Sequences that share a prefix, and then take turns in the cache and in the batch.
    return [sequences = pick(2, 9), run = pick(1, 40), turn = pick(1, 6),
            prefix = pick(0, 1) * pick(0, keys)](int64_t, int64_t, int64_t token, int64_t key) {
        return key < prefix || key / run % sequences == token / turn % sequences ? 0.0F : -kInfinity;
    };
}

void pick_scale_and_rules(Attention& op) {
    if (one_in(4)) op.softcap = pick_from({1.0F, 50.0F});
    if (one_in(4)) op.scale = pick_from({0.05F, -0.1F});
    op.rules.causal = one_in(3);
    if (one_in(5)) op.rules.window_left = pick(1, 300);
    if (one_in(8)) op.rules.window_right = pick(1, 100);
    if (one_in(8)) op.rules.chunk = pick(1, 200);
}

Problem random_problem() {
    const Sizes sizes = pick_sizes();
    Problem problem(sizes, pick(1, 1000));
    Attention& op = problem.op;
    if (!one_in(4)) add_mask(problem);
    add_terms(problem);
    for (Tensor* tensor : {&op.q, &op.k, &op.v, &op.out, &*op.lse, op.mask ? &*op.mask : nullptr}) {
        if (tensor != nullptr && one_in(4)) *tensor = scatter(*tensor, problem.store);
    }
    if (current_draws.quantized) op.lse.reset();
    return problem;
}

std::string describe(const Attention& op) {
    const auto tensor = [](const Tensor& t) { return text(info(t.format).name, shape_text(t)); };
    return text("q ", tensor(op.q), " k ", tensor(op.k), " v ", tensor(op.v), " mask ",
                op.mask ? tensor(*op.mask) : "none");
}

}  // namespace tilewise::test
