#include "samples/random_weights.h"

#include <algorithm>
#include <cmath>

#include "core/formats/weight_blocks.h"

namespace tilewise {

void set_scales(Format format, std::byte* block, const std::function<float()>& share) {
    const auto set_scale = [&](int offset, float maximum) {
        write_unaligned(block + offset, float_to_f16(maximum * share()));
    };
    if (format == Format::mxfp4) {
        block[0] = static_cast<std::byte>(125 + std::lround(2 * share()));
    } else if (format == Format::q6_k) {
        set_scale(q6_k::kScale, 1e-3F);
    } else if (format == Format::q4_k || format == Format::q5_k) {
        set_scale(0, 4e-3F);
        set_scale(2, 3e-2F);
    } else {
        set_scale(0, 4.0F / static_cast<float>(1 << info(format).code_bits));
    }
}

Tensor random_weights(TensorStore& store, Format format, const std::vector<int64_t>& shape, uint32_t seed) {
    if (is_float(format)) return store.make(format, shape, noise(seed));
    const Tensor weights = store.allocate(format, shape);
    std::mt19937 random(seed);
    const int64_t bytes = weights.shape[1] * weights.shape[2] * weights.row_bytes();
    std::generate_n(weights.data, bytes, [&] { return static_cast<std::byte>(random()); });
    for (int64_t at = 0; at < bytes; at += info(format).block_bytes)
        set_scales(format, weights.data + at,
                   [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
    return weights;
}

}  // namespace tilewise
