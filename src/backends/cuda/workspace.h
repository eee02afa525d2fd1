// The memory that one stream's kernels share, which they use one after another.
#pragma once

#include <vector>

#include "backends/cuda/kernels/jobs.h"
#include "backends/cuda/memory.h"

namespace tilewise::cuda {

class Workspace {
public:
    Workspace();
    Workspace(const Workspace&) = delete;
    Workspace& operator=(const Workspace&) = delete;
    ~Workspace();

    std::byte* scratch(int64_t bytes);

    // They are zero, and a kernel must leave them so.
    uint32_t* tickets(int64_t count);

    // Where the kernels report a wrong index. The host can read it without waiting.
    Fault* fault() const { return reinterpret_cast<Fault*>(fault_.get()); }

    // Throws InvalidArgument, once, if a kernel has reported.
    void require_no_fault() const;

    // The caller's graph may outlive us, so from now on nothing is freed.
    void note_capture() { is_captured_ = true; }

    // Once the stream has been waited for, and nothing is due.
    void free_outgrown();

private:
    struct Growing {
        Memory memory;
        int64_t size = 0;
    };

    bool grow(Growing& growing, int64_t bytes);

    Growing scratch_, tickets_;
    Memory fault_;
    std::vector<Memory> outgrown_;
    bool is_captured_ = false;
};

}  // namespace tilewise::cuda
