// Brings an op's tensors to the device. One in host memory is staged: packed, and copied there or back.
#pragma once

#include "backends/gpu/encoder.h"

namespace tilewise::gpu {

// Room for a tensor's values, packed alike on both sides. An axis that is broadcast has one place on the
// host, and keeps its length on the device, since an op's sizes are read from its tensors.
struct Staged {
    Staged(Staging& staging, const Tensor& like);

    int64_t bytes() const { return spanned_bytes(host); }

    Tensor host, device;
    Place place;
};

// The tensor itself if it is on the device, or else its copy there.
Tensor on_device(Encoder& encoder, const Tensor& tensor);

// An i32 matrix on the host, for the indices of a rewritten op. It lasts until the encoder finishes.
class HostIndices {
public:
    HostIndices(Encoder& encoder, int64_t rows, int64_t columns);

    int32_t& at(int64_t row, int64_t column) const {
        return reinterpret_cast<int32_t*>(tensor.row(0, 0, row))[column];
    }

    Tensor tensor;
};

// Replaces each host tensor of an op, but the indices, by one on the device.
class DeviceTensors {
public:
    template <class AnyOp>
    DeviceTensors(Encoder& encoder, AnyOp& op) : encoder_(encoder) {
        for_each_tensor(op, [&](std::string_view, Tensor& tensor, Access access) {
            if (!is_on_device(tensor))
                tensor = access == Access::read ? on_device(encoder, tensor) : output(tensor);
        });
    }

    // After the last launch. Each calls deliver(staged, caller's) for the outputs that are in host memory.
    template <class Deliver>
    void download(Deliver deliver) {
        for (const auto& [staged, original] : outputs_) {
            encoder_.download(staged.place, staged.bytes());
            deliver(staged.host, original);
        }
    }
    void download() {
        download([&](const Tensor& from, const Tensor& to) { encoder_.deliver(from, to); });
    }

private:
    Tensor output(const Tensor& tensor) {
        return outputs_.emplace_back(Staged(encoder_.staging(), tensor), tensor).first.device;
    }

    Encoder& encoder_;
    std::vector<std::pair<Staged, Tensor>> outputs_;
};

}  // namespace tilewise::gpu
