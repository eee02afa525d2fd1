// Lets the CPU run an op that has tensors on a GPU.
#pragma once

#include "core/device_buffer.h"
#include "core/ops/operation.h"

namespace tilewise {

class HostCopies {
public:
    // Downloads them, outputs too, since an op may write only a part of one. Throws DeviceFailure.
    explicit HostCopies(OpRef op);

    OpRef op() const { return ref_to(op_); }

    // Uploads the outputs' rows that changed, since another thread may be writing the bytes between them.
    // Returns the bytes that were copied either way.
    int64_t write_back();

private:
    // Tensors whose bytes interleave share one.
    struct Copy {
        const DeviceBuffer* buffer;
        int64_t first, end;
        bool is_written;
        std::vector<std::byte> bytes;
        std::vector<std::byte> original;  // only if it is written
        std::vector<Tensor> outputs;      // in `bytes`
    };

    // Sorted, as offsets in its bytes.
    static std::vector<std::pair<int64_t, int64_t>> changed_ranges(const Copy& copy);

    Operation op_;
    std::vector<Copy> copies_;
};

}  // namespace tilewise
