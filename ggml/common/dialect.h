// What differs between hosts. All else is found in the host's own tables, and checked by the probe.
#pragma once

#include <string>

#include "common/abi.h"

namespace tilewise::ggml {

// All may throw UnknownHost.
struct Dialect {
    std::string (*host_name)();
    Registry* (*find_cpu)();
    bool (*has_gpu)();

    // Whether a GPU or BLAS would get this matmul from the CPU, if its weights were not repacked.
    bool (*is_wanted_elsewhere)(const Node& matmul);

    // A graph_compute with the host's signature, which calls compute_with_guest.
    void* (*compute_hook)();
};

extern const Dialect kLlamaCpp;

// Ollama's own copy of ggml, up to 0.24. Later releases start llama.cpp's server.
extern const Dialect kOllama;

const Dialect& host_dialect();

}  // namespace tilewise::ggml
