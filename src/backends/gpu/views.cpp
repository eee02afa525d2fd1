#include "backends/gpu/views.h"

namespace tilewise::gpu {
namespace {

// Smaller inputs cost less to send again than to look for.
constexpr int64_t kMinRememberedBytes = 16'384;

}  // namespace

Staged::Staged(Staging& staging, const Tensor& like)
    : host(packed_like(like)), device(host), place(staging.take(bytes())) {
    host.data = place.host;
    host.buffer = nullptr;
    device.shape = like.shape;
    device.data = place.device;
    device.buffer = place.buffer;
}

// Within a run, no op writes host memory that a later one reads, so a copy stays good.
Tensor on_device(Encoder& encoder, const Tensor& tensor) {
    if (is_on_device(tensor)) return tensor;
    const bool is_large = spanned_bytes(tensor) >= kMinRememberedBytes;
    for (size_t index = 0; is_large && index < encoder.staged_inputs().size(); ++index) {
        const auto& [original, copy] = encoder.staged_inputs()[index];
        if (same_view(original, tensor)) return copy;
    }
    const Staged staged(encoder.staging(), tensor);
    copy_tensor(tensor, staged.host);
    encoder.upload(staged.place, staged.bytes());
    if (is_large) encoder.staged_inputs().emplace_back(tensor, staged.device);
    return staged.device;
}

HostIndices::HostIndices(Encoder& encoder, int64_t rows, int64_t columns)
    : tensor(Staged(encoder.staging(),
                    {.format = Format::i32, .shape = {1, 1, rows, columns}, .stride = {0, 0, 1, 1}})
                 .host) {
    std::fill_n(tensor.data, spanned_bytes(tensor), std::byte{});
}

}  // namespace tilewise::gpu
