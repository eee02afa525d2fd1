// Ops that run in order, and the temporary tensors between them.
#pragma once

#include <deque>

#include "core/device_buffer.h"
#include "core/ops/operation.h"

namespace tilewise {

// Its address is a stand-in, so that views of it can be made and checked before it has memory.
class Temporary final : public DeviceBuffer {
public:
    Temporary(const void* graph, int64_t size) : owner(graph), size_(size) {}

    Device device() const override { return Device::cpu; }
    std::byte* data() const override;
    int64_t size() const override { return size_; }
    bool is_temporary() const override { return true; }
    std::unique_ptr<Event> write(int64_t offset, std::span<const std::byte> source) override;
    std::unique_ptr<Event> read(int64_t offset, std::span<std::byte> target) const override;

    const void* owner;
    size_t index = 0;

    // The ops that use it are among [first_op, end_op).
    int64_t first_op = 0;
    int64_t end_op = 0;

private:
    int64_t size_;
};

// Null unless the tensor lies in one.
inline const Temporary* temporary_of(const Tensor& tensor) {
    return tensor.buffer != nullptr && tensor.buffer->is_temporary()
               ? static_cast<const Temporary*>(tensor.buffer)
               : nullptr;
}

class Graph {
public:
    Graph() = default;
    Graph(const Graph&) = delete;
    Graph& operator=(const Graph&) = delete;
    ~Graph() = default;

    // For a tensor without data whose strides are not negative. Returns it with its buffer, the last of
    // `temporaries`.
    Tensor add_temporary(Tensor tensor);

    // The op has been checked by itself. Throws InvalidArgument, and then the graph is as it was.
    void add(Operation op);

    const std::deque<Operation>& ops() const { return ops_; }
    const std::vector<std::shared_ptr<Temporary>>& temporaries() const { return temporaries_; }

private:
    void check_temporaries(const Operation& op) const;
    void check_indices_stay_put(const Operation& op) const;

    std::deque<Operation> ops_;
    std::vector<std::shared_ptr<Temporary>> temporaries_;

    // In host memory, each without repeats.
    std::vector<Tensor> indices_, outputs_;
};

}  // namespace tilewise
