// In ggml 1.0 an expert of -1 means a row of zeros, which is how a GPU's expert cache leaves the CPU only its
// misses. The other rows are packed together, so the cost follows their number, on any device.
#pragma once

#include <vector>

#include "common/engine.h"

namespace tilewise::ggml {

class PackedExperts {
public:
    // As tilewise_matmul, for a MatmulNode with experts.
    tilewise_status multiply(Context& context, const Threads& threads, const tilewise_matmul_desc& desc);

private:
    std::vector<int32_t> experts_;  // of the packed rows
    std::vector<int64_t> places_;   // of each row among those, or -1
    ScratchBuffer memory_;
};

}  // namespace tilewise::ggml
