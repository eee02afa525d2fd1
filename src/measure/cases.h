// The built-in workloads, at the shapes of published models.
#pragma once

#include <span>
#include <string>

#include "core/formats/format.h"

namespace tilewise::measure {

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
std::string words_for(MaskShape mask);

// With a page size, `queries` sequences decode one token each. A lone one has `keys` keys, and a batch up to
// that.
struct Paging {
    int64_t page_size = 0;
    int64_t table_factor = 1;  // how many times wider than needed the page table is
    int64_t prefill = 0;       // the tokens of one more sequence, which has as many in the cache already
    int64_t window = 0;        // a rule, with no mask
    int64_t fewer_keys = 0;    // what a lone sequence has in the baseline
};

struct Case {
    std::string name;
    int64_t heads;
    int64_t kv_heads;
    int64_t head_size;
    int64_t queries;
    int64_t keys;
    MaskShape mask{};
    Format cache = Format::f16;
    bool sinks = false;
    Paging paging{};

    std::string group() const { return name.substr(0, name.find('-')); }
};

// As llama.cpp issues them.
std::span<const Case> builtin_cases();

// As a serving engine issues them.
std::span<const Case> paged_cases();

}  // namespace tilewise::measure
