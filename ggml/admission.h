// Whether the host has this build's tables. admission.cpp answers for ggml's own releases, and
// ollama/admission.cpp for Ollama.
#pragma once

#include <string>

namespace tilewise::ggml {

struct Admission {
    int api_version;  // of the backend interface
    std::string host_name;
};

// Throws UnknownHost.
Admission admit_host();

}  // namespace tilewise::ggml
