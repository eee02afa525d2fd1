// Lets the CPU run an op that has tensors on a GPU.
#pragma once

#include "core/device_buffer.h"
#include "core/operation.h"

namespace tilewise {

class HostCopies {
public:
    // Downloads them, outputs too, since the bytes in their gaps must stay. Throws DeviceFailure.
    explicit HostCopies(OpRef op);

    OpRef op() const { return ref_to(op_); }

    // Uploads the outputs, and returns the bytes that were copied either way.
    int64_t write_back();

private:
    // Tensors whose bytes interleave share one.
    struct Copy {
        const DeviceBuffer* buffer;
        int64_t first, end;
        bool is_written;
        std::vector<std::byte> bytes;
    };

    Operation op_;
    std::vector<Copy> copies_;
};

}  // namespace tilewise
