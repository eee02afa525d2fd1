// The plan of a launch whose lengths the host may never see. The host fixes a Tiling from the shapes, and the
// device deals the KV splits from the live lengths, with the functions here.
#pragma once

#include "plan/blocks.h"

namespace tilewise {

// A GPU takes a hundred cycles to divide, and in a decode most quotients are trivial.
constexpr int quotient(int value, int divisor) {
    if (value < divisor) return 0;
    return divisor == 1 ? value : value / divisor;
}

struct SequenceLengths {
    int queries = 0;
    int keys = 0;
    int first_position = 0;
};

// What the tokens of a query block see under the rules.
struct QueryBlockKeys {
    KeyRange by_any, by_all;
};

// One sequence's work: this many tiles, each of which walks about this many steps of keys.
struct Load {
    int64_t tiles = 0;
    int steps = 0;

    constexpr int64_t total_steps() const { return tiles * steps; }
};

struct Tiling {
    // A KV split of fewer steps would spend longer on its merge than on its keys.
    static constexpr int kMinSteps = 2;

    // KV splits are cut beyond one for each processor only while they stay this long. It is also the length
    // of a fixed split.
    static constexpr int kLongSplitKeys = 1024;

    // The sequences that the launch serves.
    int min_queries = 1;
    int max_queries = INT32_MAX;

    // A tile has up to `q_block_tokens` x `group_heads` rows, and a query block has `parts` tiles.
    int q_block_tokens = 1;
    int group_heads = 1;
    int parts = 1;

    int step_shift = 0;  // a step has 2 to this power of keys
    int processors = 1;
    int max_waves = 1;  // KV splits for each processor, where tiles are split
    int max_splits = 1;
    bool fixes_splits = false;  // by a sequence's own keys alone

    constexpr int q_blocks(int queries) const { return quotient(queries - 1, q_block_tokens) + 1; }
    constexpr int tokens(int queries, int q_block) const {
        return lesser(q_block_tokens, queries - q_block * q_block_tokens);
    }

    constexpr QueryBlockKeys q_block_keys(const Rules& rules, SequenceLengths lengths, int q_block) const {
        const int64_t position = int64_t{lengths.first_position} + q_block * q_block_tokens;
        const KeyRange first = rules.allowed(position, lengths.keys);
        const KeyRange last = rules.allowed(position + tokens(lengths.queries, q_block) - 1, lengths.keys);
        return {{first.first, last.end}, {last.first, first.end}};
    }

    constexpr int steps_in(KeyRange keys) const {
        return keys.empty()
                   ? 0
                   : static_cast<int>(((keys.end - 1) >> step_shift) - (keys.first >> step_shift) + 1);
    }

    constexpr Load load_of(const Rules& rules, SequenceLengths lengths) const {
        if (lengths.queries < min_queries || lengths.queries > max_queries) return {};
        const int count = q_blocks(lengths.queries);
        return {int64_t{count} * parts, steps_in(q_block_keys(rules, lengths, count - 1).by_any)};
    }

    // Of a tile's n KV splits, each takes every nth step, so they share what a mask leaves visible.
    constexpr int splits(int steps, int64_t total_steps) const {
        const int long_steps = kLongSplitKeys >> step_shift;
        if (fixes_splits) return clamped(steps / long_steps, 1, max_splits);
        if (steps < 2 * kMinSteps) return 1;
        const auto enough = static_cast<int>(lesser<int64_t>(total_steps, INT32_MAX));
        const int waves = clamped(quotient(enough, processors * long_steps), 1, max_waves);
        const auto share = static_cast<int>(int64_t{steps} * processors * waves / total_steps);
        return clamped(lesser(share, steps / kMinSteps), 1, max_splits);
    }
};

}  // namespace tilewise
