// For `tilewise tune`: our matmul beside ggml's, each in the host's own graph and on the host's own threads.
#pragma once

#include "common/dialect.h"

namespace tilewise::ggml {

// How many times as fast tilewise is, as medians of interleaved rounds.
struct MatmulTiming {
    double prefill;
    double decode;
};

// It wraps the CPU and frees nothing, so the process must then end. ggml repacks its weights if it would for
// a model. Throws UnknownHost, also if the results differ.
MatmulTiming time_matmul(const Dialect& dialect, Registry* cpu, std::string_view format, int threads);

}  // namespace tilewise::ggml
