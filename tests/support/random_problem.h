#pragma once

#include "support/problem.h"

namespace tilewise::test {

// What a back end asks of its random problems.
struct Draws {
    bool favours_halves = false;  // the formats that matrix instructions take
    bool only_bf16_keys = false;
    int64_t max_products = 12'000'000;  // so that the reference stays quick
    bool quantized = false;             // caches, and no log-sum-exp, which lets the CPU multiply int16
    Device device = Device::cpu;        // whose formats are drawn
};
void draw_for(Draws draws);

// How often the random cases must reach each path. Only an emulator runs fewer than 100.
inline int64_t min_visits(int64_t cases) { return cases >= 100 ? 50 : cases / 4; }

// For use inside a RapidCheck property, which records the choices and shrinks them on failure.
int64_t pick(int64_t minimum, int64_t maximum);

inline bool one_in(int64_t count) { return pick(1, count) == count; }

template <class T>
T pick_from(std::initializer_list<T> choices) {
    return choices.begin()[pick(0, std::ssize(choices) - 1)];
}

int pick_threads();
Format pick_float();
Format pick_cache();

// Of q, k and v. V's differs from K's in one case of `odds`.
void pick_formats(Sizes& sizes, int64_t odds);

// The values of a mask.
Filler pick_pattern(int64_t tokens, int64_t keys);
void pick_scale_and_rules(Attention& op);

// Any sizes, formats, layouts, mask, rules and biases.
Problem random_problem();

std::string describe(const Attention& op);

}  // namespace tilewise::test
