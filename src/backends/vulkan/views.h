// Tensors on the device, as the shaders see them.
#pragma once

#include "backends/vulkan/queue.h"

namespace tilewise::vulkan {

// For a job's fields, whose numbers the op's checks have bounded.
template <class Number>
constexpr uint32_t word(Number number) {
    return static_cast<uint32_t>(number);
}

jobs::View view_of(const Tensor& tensor);
inline jobs::View view_of(const std::optional<Tensor>& tensor) {
    return tensor ? view_of(*tensor) : jobs::View{};
}

// The format, if rows at this view's strides can be read a quad at a time, or else jobs::kAnyLayout.
uint32_t layout_of(const jobs::View& view);

}  // namespace tilewise::vulkan
