// Tensors as the shaders see them. One in host memory is staged: packed, and copied there or back.
#pragma once

#include "backends/vulkan/stream.h"

namespace tilewise::vulkan {

// With the tensor's own strides.
jobs::View view_at(Address address, const Tensor& tensor);
jobs::View resident_view(const Tensor& tensor);

// The format, if rows at this view's strides can be read a quad at a time, or else jobs::kAnyLayout.
uint32_t layout_of(const jobs::View& view);

struct Staged {
    Tensor host;  // packed
    Staging::Place place;

    jobs::View view() const { return view_at(place.address, host); }
};

// Room for a tensor's values. An axis that is broadcast stays so.
Staged stage(Staging& staging, const Tensor& tensor);

jobs::View input_view(Staging& staging, const Tensor& tensor);
jobs::View input_view(Staging& staging, const std::optional<Tensor>& tensor);

// A tensor that a dispatch writes.
class Output {
public:
    Output(Stream& stream, const Tensor& tensor);

    const jobs::View& view() const { return view_; }

    // Call these after the last dispatch. Of a host tensor, only part(tensor) reaches the caller.
    void download();
    template <class Part>
    void deliver(Part part) {
        if (staged_) stream_.deliver(part(staged_->host), part(tensor_));
    }
    void deliver_all() {
        download();
        deliver([](const Tensor& whole) { return whole; });
    }

private:
    Stream& stream_;
    const Tensor& tensor_;
    std::optional<Staged> staged_;
    jobs::View view_;
};

}  // namespace tilewise::vulkan
