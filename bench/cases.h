// The built-in workload: attention as llama.cpp issues it, at the shapes of published models.
#pragma once

#include <span>
#include <string_view>

#include "core/format.h"

namespace tilewise::bench {

enum class Pattern {
    none,
    causal,
    window,       // causal, and `number` tokens wide
    slots,        // `number` sequences, each with a stretch of the cache
    interleaved,  // `number` sequences, taking turns cell by cell
    blocks,       // random biases, and hidden 16 x 128 rectangles at random places
};

struct MaskShape {
    Pattern pattern = Pattern::causal;
    int64_t number = 0;
};

// From "causal", "window:1024" and so on. Throws InvalidArgument, naming `argument`.
MaskShape parse_mask(std::string_view argument, std::string_view words);

struct Case {
    std::string_view name;
    int64_t heads;
    int64_t kv_heads;
    int64_t head_size;
    int64_t queries;
    int64_t keys;
    MaskShape mask{};
    Format cache = Format::f16;
    bool sinks = false;

    std::string_view group() const { return name.substr(0, name.find('-')); }
};

std::span<const Case> builtin_cases();

}  // namespace tilewise::bench
