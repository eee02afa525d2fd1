#include "backends/refusals.h"

#include "core/error.h"

namespace tilewise {

bool is_aligned(const Tensor& tensor) {
    auto offsets = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data));
    for (const int64_t stride : tensor.stride) offsets |= stride;
    return offsets % info(tensor.format).alignment() == 0;
}

std::optional<std::string> why_not_aligned(OpRef op) {
    std::optional<std::string> reason;
    const auto look_at = [&](std::string_view name, const Tensor& tensor, Access = Access::read) {
        if (!reason && tensor.buffer != nullptr && !is_aligned(tensor))
            reason = text(name, ": in a device buffer, its data and strides must be multiples of ",
                          info(tensor.format).alignment(), " bytes");
    };
    for_each_tensor(op, look_at);
    if (has_device_indices(op)) {
        for (const Named& indices : indices_of(op)) look_at(indices.name, *indices.tensor);
    }
    return reason;
}

}  // namespace tilewise
