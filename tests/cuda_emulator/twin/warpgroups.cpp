#include "cuda_emulator/twin/warpgroups.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "cuda_emulator/twin/copies.h"
#include "cuda_emulator/twin/descriptor.h"
#include "cuda_emulator/twin/fragments.h"
#include "cuda_emulator/twin/grid.h"
#include "cuda_emulator/twin/shared_memory.h"
#include "cuda_emulator/twin/sites.h"

namespace tilewise::cuda::emulator {
namespace {

constexpr int kGroupWarps = 4;

using Registers = float[8][4];

// 64 by 16 values. A square's rows are as they lie in memory, so they run along k if the operand is K-major.
struct Operand {
    Halves squares[8][2];
    uint32_t offsets[8][2][8];
};

// The sums of one chain of products. Meanwhile the lanes' own registers hold NaN.
struct Accumulator {
    std::array<Registers*, kLanes> homes;
    Sums tiles[8][2];
};

struct Flight {
    Product product;
    bool a_is_shared;
    size_t accumulator;
    Operand a, b;
    Halves a_fragments[4];
};

struct Warp {
    bool started = false;
    std::vector<Flight> flights;
    std::vector<Accumulator> accumulators;
    std::array<size_t, kLanes> issued{};
    uint64_t history = 0;  // A hash of its products.
};
auto& warps = *new std::array<Warp, kMaxWarps>;

// Shared memory at the latest proxy fence. Stores cannot be traced to threads, so a fence publishes them all.
std::array<std::byte, kMaxSharedBytes> published;
bool any_published = false;

bool same_row(const void* one, const void* other) {
    Piece rows[2];
    std::memcpy(&rows[0], one, sizeof(Piece));
    std::memcpy(&rows[1], other, sizeof(Piece));
    return rows[0].words[0] == rows[1].words[0] && rows[0].words[1] == rows[1].words[1];
}

template <class Visit>
void for_each_row(const Visit& visit) {
    for (int mn = 0; mn < 8; ++mn) {
        for (int k = 0; k < 2; ++k) {
            for (int row = 0; row < 8; ++row) visit(mn, k, row);
        }
    }
}

void read(Operand& operand, Descriptor descriptor, Major major, Site site) {
    if (descriptor.has_unknown_bits()) fail(site, "a descriptor has reserved bits or a base offset");
    if (!descriptor.starts_its_pattern())
        fail(site, "a descriptor starts below the first row of its swizzle");
    for_each_row([&](int mn, int k, int row) {
        const uint32_t address = major == Major::k ? descriptor.address(major, 8 * mn + row, 8 * k)
                                                   : descriptor.address(major, 8 * mn, 8 * k + row);
        const uint32_t offset = address - kSharedBase;
        if (offset + sizeof(Piece) > running.shared_bytes) fail(site, "an operand is outside shared memory");
        if (!any_published || !same_row(running.shared + offset, &published[offset])) {
            fail(site, "byte %u of shared memory was not published to the warpgroups", offset);
        }
        operand.offsets[mn][k][row] = offset;
        std::memcpy(operand.squares[mn][k].at[row], running.shared + offset, sizeof(Piece));
    });
}

void check_unchanged(const Operand& operand, Site site) {
    for_each_row([&](int mn, int k, int row) {
        const uint32_t offset = operand.offsets[mn][k][row];
        if (!same_row(running.shared + offset, operand.squares[mn][k].at[row])) {
            fail(site, "byte %u of shared memory changed while a product read it", offset);
        }
    });
}

// The first lane to issue a product does the part that all share.
void take_off(Warp& self, const Product& product, const Registers& sums, bool a_is_shared) {
    const auto chain = std::find_if(self.accumulators.begin(), self.accumulators.end(),
                                    [&](const Accumulator& each) { return each.homes[lane()] == &sums; });
    Flight& flight = self.flights.emplace_back();
    flight.product = product;
    flight.a_is_shared = a_is_shared;
    flight.accumulator = chain - self.accumulators.begin();
    if (chain == self.accumulators.end()) self.accumulators.emplace_back();
    // The manual does not promise that a warp reads only its own rows of A.
    if (a_is_shared) read(flight.a, Descriptor(product.a), Major::k, product.site);
    read(flight.b, Descriptor(product.b), product.b_major, product.site);
    for (const uint64_t word : {product.a, product.b, static_cast<uint64_t>(product.site.line)}) {
        self.history = (self.history ^ word) * 0x100000001b3ULL + 1;
    }
}

void compute(Flight& flight, Accumulator& accumulator) {
    if (flight.a_is_shared) {
        check_unchanged(flight.a, flight.product.site);
        for (int part = 0; part < 4; ++part) {
            flight.a_fragments[part] = flight.a.squares[warp() % kGroupWarps * 2 + part % 2][part / 2];
        }
    }
    check_unchanged(flight.b, flight.product.site);
    if (flight.product.b_major == Major::k) {
        for (auto& tile : flight.b.squares) {
            for (Halves& square : tile) square = transposed(square);
        }
    }
    multiply(flight.product.half, flight.a_fragments, flight.b.squares, accumulator.tiles, 8);
}

void land(const Accumulator& accumulator, Site site) {
    for (int each = 0; each < kLanes; ++each) {
        Registers& sums = *accumulator.homes[each];
        uint32_t poisoned = ~0U;
        for (const auto& tile : sums) {
            for (const float sum : tile) poisoned &= std::bit_cast<uint32_t>(sum);
        }
        if (poisoned != ~0U) fail(site, "the sums of a product were written while it ran");
        for (int tile = 0; tile < 8; ++tile) take_sums(accumulator.tiles[tile], each, sums[tile]);
    }
}

void forget_products(Warp& self) {
    self.started = false;
    self.flights.clear();
    self.accumulators.clear();
    self.issued = {};
}

void check_group(Site site) {
    if (!running.has_warpgroups) fail(site, "this GPU has no wgmma");
    if ((warp() / kGroupWarps + 1) * kGroupWarps * kLanes > running.threads)
        fail(site, "a group lacks warps");
}

}  // namespace

void reset_warpgroups() {
    any_published = false;
    for (int index = 0; index < running.threads / kLanes; ++index) {
        forget_products(warps[index]);
        warps[index].history = 0;
    }
}

void check_products_finished() {
    const Warp& self = warps[warp()];
    if (!self.flights.empty()) fail(self.flights[0].product.site, "a product was never finished");
}

bool warpgroups_agree() {
    for (int index = 0; index < running.threads / kLanes; ++index) {
        if (warps[index].history != warps[index - index % kGroupWarps].history) return false;
    }
    return true;
}

void publish_to_warpgroups(Site site) {
    if (is_left_out("publish_to_warpgroups", site) || !meet_warp("publish_to_warpgroups", site)) return;
    if (!running.has_warpgroups) fail(site, "this GPU has no proxy fence");
    std::memcpy(published.data(), running.shared, running.shared_bytes);
    for (int each = 0; each < kLanes; ++each) write_awaited_copies(warp() * kLanes + each, published.data());
    any_published = true;
}

void start_products(Site site) {
    if (is_left_out("start_products", site) || !meet_warp("start_products", site)) return;
    check_group(site);
    warps[warp()].started = true;
}

// The lanes do not meet here, which saves most of the switches. finish_products sees whether all came.
void warpgroup_mma(const Product& product, Registers& sums, const uint32_t* a_registers) {
    Warp& self = warps[warp()];
    const int own = lane();
    if (!self.started) fail(product.site, "a product has no start_products before it");
    const size_t index = self.issued[own]++;
    if (index == self.flights.size()) take_off(self, product, sums, a_registers == nullptr);
    Flight& flight = self.flights[index];
    Accumulator& accumulator = self.accumulators[flight.accumulator];
    if (accumulator.homes[own] == nullptr) {
        accumulator.homes[own] = &sums;
        for (int tile = 0; tile < 8; ++tile) give_sums(accumulator.tiles[tile], own, sums[tile]);
        poison(sums, sizeof sums);
    }
    if (flight.product != product || accumulator.homes[own] != &sums) {
        fail(product.site, "divergent warp: its lanes make different products");
    }
    if (a_registers == nullptr) return;
    for (int part = 0; part < 4; ++part) give_pair(flight.a_fragments[part], own, &a_registers[part]);
}

void finish_products(Site site) {
    if (is_left_out("finish_products", site) || !meet_warp("finish_products", site)) return;
    check_group(site);
    Warp& self = warps[warp()];
    if (std::count(self.issued.begin(), self.issued.end(), self.flights.size()) != kLanes) {
        fail(site, "divergent warp: some lanes left out a product");
    }
    for (Flight& flight : self.flights) compute(flight, self.accumulators[flight.accumulator]);
    for (const Accumulator& accumulator : self.accumulators) land(accumulator, site);
    forget_products(self);
}

}  // namespace tilewise::cuda::emulator
