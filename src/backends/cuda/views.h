// Tensors and indices as the kernels see them.
#pragma once

#include <functional>

#include "backends/cuda/queue.h"

namespace tilewise::cuda {

// For a job's fields, whose numbers the op's checks have bounded.
constexpr int narrow(int64_t number) { return static_cast<int>(number); }

// Of a tensor on the device.
jobs::View view_of(const Tensor& tensor);

inline jobs::View view_of(const std::optional<Tensor>& tensor) {
    return tensor ? view_of(*tensor) : jobs::View{};
}

// Indices in host memory are uploaded.
jobs::Indices input_indices(Queue& queue, const std::optional<Tensor>& tensor);

// Of a page table on the host, only the entries that hold tokens_in_use(batch) are read.
jobs::Sequences input_sequences(Queue& queue, const Sequences& sequences, const Tensor& tensor,
                                int64_t batches = 0,
                                const std::function<KeyRange(int64_t)>& tokens_in_use = {});

}  // namespace tilewise::cuda
