// Turns small run-time numbers into compile-time ones, which size the register tiles.
#pragma once

namespace tilewise::cpu::TILEWISE_ISA {

// Calls body(std::integral_constant<int, number>), for a number from 1 to Max.
template <int Max, class Body>
TILEWISE_INLINE void with_constant(int number, Body&& body) {
    if constexpr (Max > 1) {
        if (number < Max) return with_constant<Max - 1>(number, body);
    }
    body(std::integral_constant<int, Max>());
}

// Cuts [0, total) into the fewest pieces of at most Max, evenly, since a very small tile waits on latency.
// Calls body(start, size as a constant).
template <int Max, class Body>
TILEWISE_INLINE void for_each_piece(int total, Body&& body) {
    const int pieces = (total + Max - 1) / Max;
    if (pieces == 0) return;
    const int size = total / pieces;
    const int larger = total % pieces;
    for (int piece = 0, start = 0; piece < pieces; ++piece) {
        const int here = piece < larger ? size + 1 : size;
        with_constant<Max>(here, [&](auto constant) { body(start, constant); });
        start += here;
    }
}

}  // namespace tilewise::cpu::TILEWISE_ISA
