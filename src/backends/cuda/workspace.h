// The memory that the kernels of one stream, or of one capture of it, use one after another.
#pragma once

#include <set>
#include <vector>

#include "backends/cuda/memory.h"
#include "backends/cuda/milestone.h"
#include "core/device_buffer.h"

namespace tilewise::cuda {

class Workspace {
public:
    explicit Workspace(bool is_captured) : is_captured_(is_captured) {}
    Workspace(const Workspace&) = delete;
    Workspace& operator=(const Workspace&) = delete;
    ~Workspace() { end_->retire(); }

    bool is_captured() const { return is_captured_; }

    // Of the last call that did not wait.
    const std::shared_ptr<Milestone>& end() const { return end_; }

    std::byte* scratch(int64_t bytes);

    // They are zero, and a kernel must leave them so.
    uint32_t* tickets(int64_t count);

    // For other memory that the kernels use. A capture then keeps it alive.
    void use(const SharedMemory& memory) {
        if (is_captured_) kept_.insert(memory);
    }

    // Once a call's kernels are launched. Frees what is outgrown or no longer needed, unless they are
    // replayed.
    void trim(CUstream stream);

    // Once no kernel uses it. Spares the destructor from waiting for the device.
    void free_all(CUstream stream);

private:
    struct Growing {
        Memory memory;
        int64_t size = 0;
    };

    bool grow(Growing& growing, int64_t bytes);
    void free_outgrown(CUstream stream);

    bool is_captured_;
    std::shared_ptr<Milestone> end_ = std::make_shared<Milestone>();
    Growing scratch_, tickets_;
    int64_t needed_scratch_ = 0;  // by this call
    Surplus surplus_{kKeptDeviceBytes};
    std::vector<Memory> outgrown_;
    std::set<SharedMemory> kept_;
};

}  // namespace tilewise::cuda
