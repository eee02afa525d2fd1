// A plan says who computes what. It is plain data, and the same for the CPU and Vulkan. CUDA, which may not
// know the lengths on the host, has grid.h.
//
//   band   tokens of one sequence that see much the same keys; it owns a mark for each block of keys
//   tile   a band's rows for some heads, which are computed together
//   span   a tile over a stretch of its keys; a tile with several spans is split, and merged afterwards
#pragma once

#include <span>
#include <vector>

#include "plan/mask_map.h"

namespace tilewise {

// All that the planner knows of a device.
struct DeviceTraits {
    int workers = 1;
    int low_tile_rows = 0;          // the most rows that the low tile holds
    int strip_rows = 1;             // the tall tile is made of strips this high, which skip keys separately
    int64_t fast_memory_bytes = 0;  // for each worker
    int key_read_cost = 0;          // fetching a key takes as long as using it for this many rows
    int64_t least_worker_cost = 0;  // the multiply-adds that make waking a worker worth while
    bool steals_work = true;        // a worker that is done takes spans of another's share
};

// Each can be turned off to measure what it gains. None changes a result beyond rounding.
struct Techniques {
    bool marking = true;
    bool low_tile = true;
    bool splits = true;
    bool matrices = true;  // a GPU's matrix instructions

    bool operator==(const Techniques&) const = default;
};

enum class Mark {
    hidden,  // no token of the band sees any key: neither K nor V is touched
    clear,   // every token sees every key, and the mask adds nothing: the mask is not read
    mixed,
};

struct BlockCounts {
    int64_t hidden = 0;
    int64_t clear = 0;
    int64_t mixed = 0;
};

// One block of keys as a band sees it.
struct BlockKeys {
    uint64_t seen_by_any = 0;
    uint64_t seen_by_all = ~uint64_t{0};
    bool biased = false;
};

struct Band {
    int64_t batch = 0;
    int64_t mask_head = 0;
    int64_t first_token = 0;  // in Plan::tokens
    int64_t tokens = 0;
    int64_t first_mark = -1;  // in Plan::marks, for the blocks of any_range; negative if the ranges say all
    KeyRange any_range;       // holds every key that some token sees
    KeyRange all_range;       // holds every key that all tokens see
    int64_t keys = 0;         // that some token sees
    int64_t cells = 0;        // visible (token, key) pairs
};

enum class TileKind { low, tall };

// Its rows are ordered by KV head, then token, then member: a member is a query head of a KV head's group.
struct Tile {
    TileKind kind = TileKind::low;
    int64_t band = 0;
    int64_t tokens = 0;
    int64_t first_kv_head = 0;
    int64_t kv_heads = 0;
    int64_t first_member = 0;
    int64_t members = 0;
    double cost = 0;  // multiply-adds, with reads counted at the device's rate
    int64_t first_span = 0;
    int64_t spans = 0;

    int64_t rows_per_kv_head() const { return tokens * members; }
    int64_t rows() const { return kv_heads * rows_per_kv_head(); }
};

struct Span {
    int64_t tile = 0;
    int64_t first_block = 0;
    int64_t end_block = 0;
    int64_t keys = 0;  // that the band sees in those blocks
};

struct Plan {
    std::vector<int32_t> tokens;
    std::vector<BlockKeys> marks;
    std::vector<Band> bands;
    std::vector<Tile> tiles;
    std::vector<Span> spans;
    std::vector<int64_t> shares;  // worker w gets the spans [shares[w], shares[w + 1])
    BlockCounts blocks;

    int workers() const { return static_cast<int>(shares.size()) - 1; }

    double cost_of_share(int worker) const {
        double cost = 0;
        for (const Span& span :
             std::span(spans).subspan(shares[worker], shares[worker + 1] - shares[worker])) {
            const Tile& tile = tiles[span.tile];
            const auto keys = static_cast<double>(bands[tile.band].keys);
            cost += tile.spans == 1 ? tile.cost : tile.cost * static_cast<double>(span.keys) / keys;
        }
        return cost;
    }

    std::span<const int32_t> tokens_of(const Band& band) const {
        return {tokens.data() + band.first_token, static_cast<size_t>(band.tokens)};
    }

    BlockKeys block_keys(const Band& band, int64_t block) const {
        BlockKeys keys{range_bits(band.any_range, block), range_bits(band.all_range, block)};
        if (band.first_mark < 0) return keys;
        if (keys.seen_by_any == 0) return {0, 0};
        const BlockKeys& marked = marks[band.first_mark + block - first_block(band.any_range)];
        return {marked.seen_by_any, marked.seen_by_all & keys.seen_by_all, marked.biased};
    }

    Mark mark(const Attention& op, const Band& band, int64_t block) const {
        const BlockKeys keys = block_keys(band, block);
        if (keys.seen_by_any == 0) return Mark::hidden;
        return keys.seen_by_all == range_bits({0, op.keys(band.batch)}, block) && !keys.biased ? Mark::clear
                                                                                               : Mark::mixed;
    }

    // Calls visit(row in the tile, its token's place in the band, the output row) in the tile's order.
    template <class Visit>
    void for_each_row(const Attention& op, const Tile& tile, Visit visit) const {
        const Band& band = bands[tile.band];
        const int64_t group_size = op.group_size();
        int64_t row = 0;
        for (int64_t kv_head = tile.first_kv_head; kv_head < tile.first_kv_head + tile.kv_heads; ++kv_head) {
            const int64_t first_head = kv_head * group_size + tile.first_member;
            for (int64_t place = 0; place < band.tokens; ++place) {
                for (int64_t head = first_head; head < first_head + tile.members; ++head) {
                    visit(row++, place, RowIndex{band.batch, tokens[band.first_token + place], head});
                }
            }
        }
    }
};

}  // namespace tilewise
