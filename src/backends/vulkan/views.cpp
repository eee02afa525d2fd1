#include "backends/vulkan/views.h"

#include <bit>

namespace tilewise::vulkan {

jobs::View view_at(Address address, const Tensor& tensor) {
    const Shape& stride = tensor.stride;
    return {
        address, {stride[0], stride[1], stride[2], stride[3]}, word(tensor.format), word(tensor.shape[3])};
}

jobs::View resident_view(const Tensor& tensor) {
    return view_at(std::bit_cast<Address>(tensor.data), tensor);
}

uint32_t layout_of(const jobs::View& view) {
    const FormatInfo& format = info(static_cast<Format>(view.format));
    if (format.quantized()) return view.format;
    const uint64_t offsets = view.address | view.strides[0] | view.strides[1] | view.strides[2];
    const bool in_quads = view.strides[3] == format.block_bytes && view.size % 4 == 0 &&
                          offsets % (4 * format.block_bytes) == 0;
    return in_quads ? view.format : jobs::kAnyLayout;
}

Staged stage(Staging& staging, const Tensor& tensor) {
    Tensor packed = packed_like(tensor);
    const Staging::Place place = staging.take(spanned_bytes(packed));
    packed.data = place.host;
    return {packed, place};
}

jobs::View input_view(Staging& staging, const Tensor& tensor) {
    if (tensor.buffer != nullptr) return resident_view(tensor);
    // It cannot have changed, since outputs reach the host only when the stream finishes.
    for (const auto& [known, place] : staging.inputs()) {
        if (same_view(known, tensor)) return view_at(place.address, packed_like(tensor));
    }
    const Staged staged = stage(staging, tensor);
    staging.inputs().emplace_back(tensor, staged.place);
    copy_tensor(tensor, staged.host);
    staging.upload(staged.place, 0, spanned_bytes(staged.host));
    return staged.view();
}

jobs::View input_view(Staging& staging, const std::optional<Tensor>& tensor) {
    return tensor ? input_view(staging, *tensor) : jobs::View{};
}

Output::Output(Stream& stream, const Tensor& tensor)
    : stream_(stream), tensor_(tensor), view_(resident_view(tensor)) {
    if (tensor.buffer == nullptr) view_ = staged_.emplace(stage(stream.staging(), tensor)).view();
}

void Output::download() {
    if (staged_) stream_.staging().download(staged_->place, spanned_bytes(staged_->host));
}

}  // namespace tilewise::vulkan
