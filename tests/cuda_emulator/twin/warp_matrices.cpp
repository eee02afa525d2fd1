// ldmatrix, movmatrix and mma.m16n8k16.
#include <cstring>

#include "cuda_emulator/twin/copies.h"
#include "cuda_emulator/twin/fragments.h"
#include "cuda_emulator/twin/grid.h"
#include "cuda_emulator/twin/shared_memory.h"

namespace tilewise::cuda::emulator {

void load_matrices(uint32_t (&parts)[4], const std::byte* row, bool transpose, Site site) {
    static Halves given[4];
    static Halves taken[4];
    const char* call = transpose ? "load_transposed_matrices" : "load_matrices";
    // The row is read before the lanes meet, since this orders no memory: another lane's store may be missed.
    note_matrix_read(checked_offset(row, sizeof(Piece), call, site));
    std::memcpy(given[lane() / 8].at[lane() % 8], row, sizeof(Piece));
    if (meet_warp(call, site)) {
        for (int part = 0; part < 4; ++part) taken[part] = transpose ? transposed(given[part]) : given[part];
    }
    for (int part = 0; part < 4; ++part) take_pair(taken[part], lane(), &parts[part]);
}

uint32_t transpose_matrix(uint32_t part, Site site) {
    static Halves given;
    static Halves taken;
    give_pair(given, lane(), &part);
    if (meet_warp("transpose_matrix", site)) taken = transposed(given);
    take_pair(taken, lane(), &part);
    return part;
}

void mma(Format half, float (&sums)[4], const uint32_t (&a)[4], uint64_t b, Site site) {
    static Halves given_a[4];
    static Halves given_b[2];  // Its rows are B's columns.
    static Sums given_sums[2];
    static Sums taken[2];
    const uint32_t b_parts[2]{static_cast<uint32_t>(b), static_cast<uint32_t>(b >> 32)};
    const int self = lane();
    for (int part = 0; part < 4; ++part) give_pair(given_a[part], self, &a[part]);
    for (int part = 0; part < 2; ++part) give_pair(given_b[part], self, &b_parts[part]);
    give_sums(given_sums, self, sums);
    if (meet_warp("mma", site)) {
        const Halves rows[2]{transposed(given_b[0]), transposed(given_b[1])};
        taken[0] = given_sums[0];
        taken[1] = given_sums[1];
        multiply(half, given_a, &rows, &taken, 1);
    }
    take_sums(taken, self, sums);
}

}  // namespace tilewise::cuda::emulator
