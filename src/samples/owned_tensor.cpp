#include "samples/owned_tensor.h"

#include <cmath>

namespace tilewise {
void fill(const Tensor& tensor, const Filler& filler) {
    if (tensor.empty()) return;
    std::vector<float> row(tensor.shape[3]);
    for (int64_t i = 0; i < tensor.shape[0]; ++i) {
        for (int64_t j = 0; j < tensor.shape[1]; ++j) {
            for (int64_t k = 0; k < tensor.shape[2]; ++k) {
                for (int64_t l = 0; l < tensor.shape[3]; ++l) row[l] = filler(i, j, k, l);
                encode_row(tensor.format, row.data(), tensor.shape[3], tensor.row(i, j, k), tensor.stride[3]);
            }
        }
    }
}

Filler noise(uint32_t seed, float deviation) {
    const float step = deviation * std::sqrt(3.0F) * 0x1p-31F;
    return [random = std::mt19937(seed), step](auto...) mutable {
        return static_cast<float>(static_cast<int32_t>(random())) * step;
    };
}

Tensor without_data(std::string_view name, Format format, Shape shape) {
    Shape strides{};
    dense_strides(name, format, kMaxRank, shape.data(), strides.data());
    return make_tensor(name, nullptr, format, kMaxRank, shape.data(), strides.data());
}

Tensor TensorStore::allocate(Format format, const std::vector<int64_t>& shape) {
    const auto rank = static_cast<int>(shape.size());
    Shape strides{};
    dense_strides("tensor", format, rank, shape.data(), strides.data());
    Tensor tensor = make_tensor("tensor", nullptr, format, rank, shape.data(), strides.data());
    tensor.data = buffers_.emplace_back().reserve(spanned_bytes(tensor));
    return tensor;
}

Tensor TensorStore::make(Format format, const std::vector<int64_t>& shape, const Filler& filler) {
    const Tensor tensor = allocate(format, shape);
    fill(tensor, filler);
    return tensor;
}

Tensor TensorStore::copy(const Tensor& dense) {
    Tensor twin = dense;
    twin.data = buffers_.emplace_back().reserve(spanned_bytes(dense));
    std::copy_n(dense.data, spanned_bytes(dense), twin.data);
    return twin;
}

}  // namespace tilewise
