// A masked key gets a weight of zero, but zero times NaN is NaN. So a V row that only some of a tile's tokens
// see is checked first, and if it is not finite, zeros take its place. The tokens that cannot see it then get
// exactly the bits that they would have got; those that can are poisoned, and so redone in float64.
#pragma once

#include "backends/cpu/kernels/cache_rows.h"

namespace tilewise::cpu::TILEWISE_ISA {

// Zero bytes decode to zeros in every format.
inline constexpr std::array<float, kMaxHeadSize> kZeroRow{};

class Quarantine {
public:
    Quarantine(const SplitJob& job, Arena& arena)
        : job_(job), poisoned_(arena.take<bool>(job.tile().kv_heads * job.tile().tokens)) {}

    void start() { std::fill_n(poisoned_, job_.tile().kv_heads * job_.tile().tokens, false); }

    // `rows` hold `size` values each, a multiple of kLanes, for the tile's `kv_head`-th KV head.
    template <Format F>
    void screen(const KeyChunk& chunk, int64_t kv_head, int64_t size, RowPointers& rows) {
        uint64_t bad = 0;
        for (uint64_t rest = low_bits(chunk.count) & ~chunk.seen_by_all; rest != 0; rest &= rest - 1) {
            const int slot = std::countr_zero(rest);
            Words largest{};
            for (int64_t i = 0; i < size; i += kLanes) {
                const auto magnitude = Words(abs(VectorReader<F>(rows[slot], i)[0]));
                largest = largest > magnitude ? largest : magnitude;
            }
            if (lane_bits(largest >= std::bit_cast<uint32_t>(kInfinity)) == 0) continue;
            rows[slot] = reinterpret_cast<const std::byte*>(kZeroRow.data());
            bad |= uint64_t{1} << slot;
        }
        poison(chunk, kv_head, bad);
    }

    // The tokens that see one of these slots.
    void poison(const KeyChunk& chunk, int64_t kv_head, uint64_t slots) {
        const int64_t tokens = job_.tile().tokens;
        for (int64_t place = 0; slots != 0 && place < tokens; ++place) {
            if ((chunk.seen_by(place) & slots) != 0) poisoned_[kv_head * tokens + place] = true;
        }
    }

    // Call once the job's states are written.
    void spoil_poisoned_rows() const {
        const Tile& tile = job_.tile();
        for (int64_t token = 0; token < tile.kv_heads * tile.tokens; ++token) {
            if (poisoned_[token])
                std::fill_n(job_.states.sum + token * tile.group_heads, tile.group_heads, NAN);
        }
    }

private:
    const SplitJob& job_;
    bool* poisoned_;
};

}  // namespace tilewise::cpu::TILEWISE_ISA
