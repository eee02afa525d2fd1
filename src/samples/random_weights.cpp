#include "samples/random_weights.h"

#include <algorithm>

#include "core/formats/codebooks.h"

namespace tilewise {

void set_scales(Format format, std::byte* block, const std::function<float()>& share) {
    visit_format<kFormatsWith<0, trait::kScalar>>(format, [&](auto tag) {
        if constexpr (has(tag.value, trait::kBlocks)) {
            BlockCodec<tag.value>::set_scales(block, share);
        } else {
            const float largest = 4.0F / static_cast<float>(1 << info(format).code_bits);
            write_unaligned(block, float_to_f16(largest * share()));
            if (info(format).has_minimum) write_unaligned(block + 2, float_to_f16(2 * share()));
        }
    });
}

Tensor random_weights(TensorStore& store, Format format, const std::vector<int64_t>& shape, uint32_t seed) {
    if (!info(format).quantized()) return store.make(format, shape, noise(seed));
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
