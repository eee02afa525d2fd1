#include "backends/vulkan/views.h"

namespace tilewise::vulkan {

jobs::View view_of(const Tensor& tensor) {
    const Shape& stride = tensor.stride;
    return {address_of(tensor.data),
            {stride[0], stride[1], stride[2], stride[3]},
            word(tensor.format),
            word(tensor.shape[3])};
}

uint32_t layout_of(const jobs::View& view) {
    const FormatInfo& format = info(static_cast<Format>(view.format));
    if (format.quantized()) return view.format;
    const uint64_t offsets = view.address | view.strides[0] | view.strides[1] | view.strides[2];
    const bool in_quads = view.strides[3] == format.block_bytes && view.size % 4 == 0 &&
                          offsets % (4 * format.block_bytes) == 0;
    return in_quads ? view.format : jobs::kAnyLayout;
}

}  // namespace tilewise::vulkan
