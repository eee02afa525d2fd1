// Tensors as the kernels see them. One in host memory is staged: packed, and copied there or back.
#pragma once

#include <functional>

#include "backends/cuda/queue.h"

namespace tilewise::cuda {

// For a job's fields, whose numbers the op's checks have bounded.
constexpr int narrow(int64_t number) { return static_cast<int>(number); }

// Of a tensor on the device.
jobs::View view_of(const Tensor& tensor);

// Room for a host tensor's values, in the same packed layout on both sides.
struct Staged {
    Staged(Staging& staging, const Tensor& like);

    Place place() const { return {host.data, device.data}; }
    int64_t bytes() const { return spanned_bytes(host); }

    Tensor host, device;
};

// The tensor itself if it is on the device, or else its copy there.
Tensor on_device(Queue& queue, const Tensor& tensor);

jobs::View input_view(Queue& queue, const std::optional<Tensor>& tensor);
jobs::Indices input_indices(Queue& queue, const std::optional<Tensor>& tensor);

// Of a page table on the host, only the entries that hold tokens_in_use(batch) are read.
jobs::Sequences input_sequences(Queue& queue, const Sequences& sequences, const Tensor& tensor,
                                int64_t batches = 0,
                                const std::function<KeyRange(int64_t)>& tokens_in_use = {});

// A tensor that the next launch writes.
class Output {
public:
    Output(Queue& queue, const std::optional<Tensor>& tensor);

    jobs::View view() const;

    // Call one of these after the launch. Of a host tensor, only part(tensor, i) reaches the caller, for each
    // i below `parts`.
    void deliver(int64_t parts, const std::function<Tensor(const Tensor&, int64_t)>& part);
    void deliver() {
        deliver(1, [](const Tensor& whole, int64_t) { return whole; });
    }

private:
    Queue& queue_;
    std::optional<Tensor> tensor_;
    std::optional<Staged> staged_;
};

}  // namespace tilewise::cuda
