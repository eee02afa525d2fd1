// Tensors that own their memory, for self-tests, benchmarks and tests.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "core/scratch.h"
#include "core/tensor.h"

namespace tilewise {

// The value at (i, j, k, l), counting the leading axes of a lower rank.
using Filler = std::function<float(int64_t, int64_t, int64_t, int64_t)>;

// Encodes a value into every place of a tensor.
void fill(const Tensor& tensor, const Filler& filler);

// Uniform, with a mean of 0 and the given standard deviation.
Filler noise(uint32_t seed, float deviation = 1);

// Row-major, and enough to plan with.
Tensor without_data(std::string_view name, Format format, Shape shape);

// Keeps tensors alive.
class TensorStore {
public:
    // Row-major, without gaps.
    Tensor allocate(Format format, const std::vector<int64_t>& shape);
    Tensor make(Format format, const std::vector<int64_t>& shape, const Filler& filler);
    Tensor copy(const Tensor& dense);

private:
    std::vector<ScratchBuffer> buffers_;
};

}  // namespace tilewise
