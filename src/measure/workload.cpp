#include "measure/workload.h"

#include "measure/paging.h"

namespace tilewise::measure {
namespace {

bool sees(const Case& shape, int64_t token, int64_t key) {
    const int64_t position = shape.keys - shape.queries + token;
    const int64_t number = shape.mask.number;
    switch (shape.mask.pattern) {
        case Pattern::causal: return key <= position;
        case Pattern::window: return key <= position && position - key < number;
        case Pattern::slots: return key * number / shape.keys == token * number / shape.queries;
        case Pattern::interleaved: return key % number == token % number;
        default: return true;
    }
}

// Between them they have half the mask's area, before they overlap.
void hide_rectangles(const Tensor& mask) {
    constexpr int64_t kHeight = 16;
    constexpr int64_t kWidth = 128;
    const auto [tokens, keys] = std::pair(mask.shape[2], mask.shape[3]);
    std::mt19937 random(7);
    for (int64_t left = tokens * keys / (2 * kHeight * kWidth); left > 0; --left) {
        const auto top = static_cast<int64_t>(random() % tokens);
        const auto start = static_cast<int64_t>(random() % keys);
        Tensor rectangle = mask;
        rectangle.data = mask.row(0, 0, top) + start * mask.stride[3];
        rectangle.shape = {1, 1, std::min(kHeight, tokens - top), std::min(kWidth, keys - start)};
        fill(rectangle, [](auto...) { return -kInfinity; });
    }
}

Tensor make_mask(const Case& shape, TensorStore& store) {
    const bool blocks = shape.mask.pattern == Pattern::blocks;
    const Filler rule = [&](int64_t, int64_t, int64_t token, int64_t key) {
        return sees(shape, token, key) ? 0.0F : -kInfinity;
    };
    const Tensor mask = store.make(Format::f16, {shape.queries, shape.keys}, blocks ? noise(5, 0.5F) : rule);
    if (blocks) hide_rectangles(mask);
    return mask;
}

void count_visible(Workload& work) {
    const Attention& op = work.op;
    std::vector<bool> seen(op.max_keys());
    for (int64_t token = 0; token < op.max_queries(); ++token) {
        for (int64_t key = 0; key < op.max_keys(); ++key) {
            if (op.mask && op.mask->value(0, 0, token, key) == -kInfinity) continue;
            seen[key] = true;
            ++work.visible_cells;
        }
    }
    work.visible_keys = std::count(seen.begin(), seen.end(), true);
}

}  // namespace

Workload describe_case(const Case& shape) {
    Workload work;
    if (shape.paging.page_size > 0) {
        describe_pages(shape, work);
        return work;
    }
    work.op.q = work.op.out =
        without_data("q", Format::f32, {1, shape.queries, shape.heads, shape.head_size});
    work.op.k = work.op.v = without_data("k", shape.cache, {1, shape.keys, shape.kv_heads, shape.head_size});
    check_description(work.op);
    if (shape.mask.pattern != Pattern::none) work.op.mask = make_mask(shape, work.store);
    count_visible(work);
    return work;
}

Workload make_workload(const Case& shape) {
    Workload work = describe_case(shape);
    uint32_t seed = 0;
    for (Tensor* tensor : {&work.op.q, &work.op.k, &work.op.v, &work.op.out}) {
        *tensor =
            work.store.make(tensor->format, {tensor->shape.begin(), tensor->shape.end()}, noise(++seed));
    }
    if (shape.sinks) work.op.sinks = work.store.make(Format::f32, {shape.heads}, noise(++seed, 3));
    return work;
}

}  // namespace tilewise::measure
