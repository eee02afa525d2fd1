#include "measure/cases.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "core/error.h"

namespace tilewise::measure {

namespace {

// A name that ends in a colon takes a number.
constexpr std::array<std::pair<std::string_view, Pattern>, 6> kPatterns{
    {{"none", Pattern::none},
     {"causal", Pattern::causal},
     {"blocks", Pattern::blocks},
     {"window:", Pattern::window},
     {"slots:", Pattern::slots},
     {"interleaved:", Pattern::interleaved}}};

}  // namespace

std::string words_for(MaskShape mask) {
    const auto name =
        std::ranges::find(kPatterns, mask.pattern, [](const auto& named) { return named.second; })->first;
    return name.ends_with(':') ? text(name, mask.number) : text(name);
}

MaskShape parse_mask(std::string_view argument, std::string_view words) {
    for (const auto& [prefix, pattern] : kPatterns) {
        if (!prefix.ends_with(':') && words == prefix) return {pattern};
        if (!prefix.ends_with(':') || !words.starts_with(prefix)) continue;
        int32_t number = 0;
        const auto [end, error] =
            std::from_chars(words.data() + prefix.size(), words.data() + words.size(), number);
        if (error == std::errc() && end == words.data() + words.size() && number > 0)
            return {pattern, number};
    }
    reject(argument, ": \"", words,
           "\" is not none, causal, blocks, window:N, slots:N or interleaved:N, with N > 0");
}

std::span<const Case> builtin_cases() {
    using enum Pattern;
    using enum Format;
    static const std::array kCases{
        Case{"prefill-qwen3-0.6b", 16, 8, 128, 512, 8192},
        Case{"prefill-qwen2-7b", 28, 4, 128, 512, 4096},
        Case{"prefill-gemma3-4b", 8, 4, 256, 512, 8192},
        Case{"prefill-gpt-oss", 64, 8, 64, 512, 4096, {}, f16, true},
        Case{"prefill-first-batch", 32, 8, 128, 512, 512},
        Case{"prefill-q8_0", 16, 8, 128, 512, 4096, {}, q8_0},
        Case{"masked-gemma3-window", 8, 4, 256, 512, 8192, {window, 1024}},
        Case{"masked-gpt-oss-window", 64, 8, 64, 512, 768, {window, 128}, f16, true},
        Case{"masked-random-blocks", 16, 4, 128, 512, 4096, {blocks}},
        Case{"masked-8-slots-prefill", 16, 8, 128, 512, 16384, {slots, 8}},
        Case{"masked-8-slots-decode", 32, 8, 128, 8, 16384, {slots, 8}},
        Case{"masked-interleaved-decode", 32, 8, 128, 8, 16384, {interleaved, 8}},
        Case{"decode-llama8b-1k", 32, 8, 128, 1, 1024},
        Case{"decode-llama8b-16k", 32, 8, 128, 1, 16384},
        Case{"decode-qwen32b-tp1-4k", 40, 8, 128, 1, 4096},
        Case{"decode-qwen32b-tp2-16k", 20, 4, 128, 1, 16384},
        Case{"decode-gemma3-1b-16k", 4, 1, 256, 1, 16384},
        Case{"decode-gpt-oss-8k", 64, 8, 64, 1, 8192, {}, f16, true},
        Case{"decode-q8_0-16k", 32, 8, 128, 1, 16384, {}, q8_0},
        Case{"decode-q4_0-16k", 32, 8, 128, 1, 16384, {}, q4_0},
        Case{"decode-draft-4-tokens", 32, 8, 128, 4, 8192},
    };
    return kCases;
}

std::span<const Case> paged_cases() {
    static const std::vector<Case> kCases = [] {
        const std::array models{Case{"qwen32b-tp2", 20, 4, 128}, Case{"qwen32b-tp1", 40, 8, 128},
                                Case{"llama8b", 32, 8, 128}};
        std::vector<Case> cases;
        const auto add = [&](std::string name, Case shape, int64_t queries, int64_t keys, Paging paging) {
            shape.name = std::move(name);
            shape.queries = queries;
            shape.keys = keys;
            shape.paging = paging;
            cases.push_back(std::move(shape));
        };
        for (const int64_t page_size : {16, 1}) {
            for (const Case& model : models) {
                for (const int64_t thousands : {1, 2, 4, 8, 16}) {
                    add(text("paged", page_size, "-", model.name, "-", thousands, "k"), model, 1,
                        thousands * 1024, {page_size});
                }
            }
        }
        for (const int64_t thousands : {1, 16})
            add(text("wide-table-", thousands, "k"), models[2], 1, thousands * 1024, {16, 100});
        for (const int64_t decodes : {64, 256}) {
            add(text("serving-", decodes), models[2], decodes, 2048, {16});
            add(text("serving-", decodes, "-and-prefill"), models[2], decodes, 2048, {16, 1, 256});
        }
        add("long-160k", models[0], 1, 163'840, {.page_size = 256, .fewer_keys = 16'384});
        add("long-160k-in-a-window", models[0], 1, 163'840,
            {.page_size = 256, .window = 4096, .fewer_keys = 16'384});
        return cases;
    }();
    return kCases;
}

}  // namespace tilewise::measure
