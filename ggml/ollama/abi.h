// The tables of the ggml in Ollama 0.24.
#pragma once

#include "common_abi.h"

namespace tilewise::ggml {

constexpr int kApiVersion = 2;

struct Backend {
    Unused<2> guid_and_name;
    void (*free)(Backend*);
    Unused<8> copies_and_plans;
    Status (*compute)(Backend*, Graph*, int batch_hint);
    Unused<6> events_optimizer_and_reservations;
    Device* device;
    void* context;
};

struct Device {
    Unused<5> descriptions;
    Backend* (*start_backend)(Device*, const char* parameters);
    Unused<10> buffers_ops_events_and_reset;
    Registry* registry;
    void* context;
};

}  // namespace tilewise::ggml
