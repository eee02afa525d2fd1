// Copies of host tensors on a device, for benchmarks and tests.
#pragma once

#include <vector>

#include "backends/backend.h"

namespace tilewise::measure {

class Mirror {
public:
    explicit Mirror(Backend& backend) : backend_(backend) {}

    // Keeps the order and the gaps of the axes. If they are not aligned, all strides are multiplied until
    // they are.
    Tensor copy(const Tensor& tensor, Access access);

    // The op with a copy of each tensor.
    template <class AnyOp>
    AnyOp of(AnyOp op) {
        for_each_tensor(
            op, [&](std::string_view, Tensor& tensor, Access access) { tensor = copy(tensor, access); });
        return op;
    }

    // Copies the outputs back.
    void fetch();

private:
    struct Copy {
        Tensor original;
        Tensor image;  // the copy's layout, over `bytes`
        std::vector<std::byte> bytes;
        std::unique_ptr<DeviceBuffer> buffer;
    };

    Backend& backend_;
    std::vector<Copy> copies_;
};

}  // namespace tilewise::measure
