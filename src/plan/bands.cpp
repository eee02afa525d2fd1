#include "plan/bands.h"

#include <bit>
#include <numeric>

namespace tilewise {
namespace {

// Setting up a tile takes about as long as this many (row, key) pairs.
constexpr int64_t kTileSetupCost = 256;

// Most words are empty or full, and baseline x86 has no instruction for the rest.
int count_bits(uint64_t word) {
    if (word == 0) return 0;
    return word == ~uint64_t{0} ? 64 : std::popcount(word);
}

struct Overlap {
    int64_t seen = 0;    // keys that the token sees
    int64_t shared = 0;  // those of them that the band already reads
};

Overlap overlap(const Plan& plan, const Band& band, const TokenKeys& token) {
    if (token.mask_bits == nullptr) return {token.range.size(), token.range.meet(band.any_range).size()};
    Overlap counts;
    for (int64_t block = first_block(token.range); block < end_block(token.range); ++block) {
        const uint64_t bits = token.bits(block);
        counts.seen += count_bits(bits);
        counts.shared += count_bits(bits & plan.block_keys(band, block).seen_by_any);
    }
    return counts;
}

// Joining saves a second read of the shared keys. It wastes the token's rows on keys that only the band
// sees, and the rows of its strip on keys that only the token sees.
bool worth_joining(const Band& band, Overlap counts, const DeviceTraits& device, BandLimits limits) {
    const int64_t strip_rows = std::min<int64_t>(band.tokens * limits.rows_per_token, device.strip_rows);
    const int64_t waste =
        (band.keys - counts.shared) * limits.rows_per_token + (counts.seen - counts.shared) * strip_rows;
    return waste <= counts.shared * device.key_read_cost + kTileSetupCost;
}

// Under a mask, the band is the plan's last, and tokens join in the order of their first keys.
void join(Plan& plan, Band& band, const TokenKeys& token, Overlap counts) {
    band.any_range = band.any_range.hull(token.range);
    band.all_range = band.tokens == 0 ? token.range : band.all_range.meet(token.range);
    band.keys += counts.seen - counts.shared;
    band.cells += counts.seen;
    ++band.tokens;
    if (token.mask_bits == nullptr) return;
    const int64_t mark_of_block_zero = band.first_mark - first_block(band.any_range);
    plan.marks.resize(mark_of_block_zero + end_block(band.any_range));
    for (int64_t block = first_block(token.range); block < end_block(token.range); ++block) {
        BlockKeys& keys = plan.marks[mark_of_block_zero + block];
        const uint64_t bits = token.bits(block);
        keys.seen_by_any |= bits;
        keys.seen_by_all &= bits;
        keys.biased = keys.biased || token.mask_biased[block];
    }
}

// Under a scattered mask no two tokens may be worth joining although hundreds are. Comparing with bands that
// skip nothing makes sure that hiding keys never costs more than showing them.
bool full_bands_cost_less(std::span<const Band> bands, const DeviceTraits& device, BandLimits limits) {
    KeyRange reach;
    int64_t tokens = 0;
    double cost = 0;
    for (const Band& band : bands) {
        reach = reach.hull(band.any_range);
        tokens += band.tokens;
        cost += static_cast<double>(band.keys * (band.tokens * limits.rows_per_token + device.key_read_cost));
    }
    const int64_t per_key =
        tokens * limits.rows_per_token + ceil_div(tokens, limits.most_tokens) * device.key_read_cost;
    return static_cast<double>(reach.size()) * static_cast<double>(per_key) < cost;
}

}  // namespace

void add_bands(const Attention& op, const MaskMap& map, const DeviceTraits& device, BandLimits limits,
               int64_t batch, int64_t mask_head, Plan& plan) {
    const auto keys_of = [&](int32_t token) { return map.token_keys(op, {batch, token, mask_head}); };
    const auto start = static_cast<int64_t>(plan.tokens.size());
    plan.tokens.resize(start + op.queries(batch));
    const auto order = std::span(plan.tokens).subspan(start);
    std::iota(order.begin(), order.end(), 0);

    // The tokens of one sequence share their first key, so this reunites sequences that a batch interleaves.
    const auto earlier = [&](int32_t a, int32_t b) {
        return std::pair(keys_of(a).range.first, a) < std::pair(keys_of(b).range.first, b);
    };
    const bool masked = map.has_marks();
    if (masked && !std::is_sorted(order.begin(), order.end(), earlier)) {
        std::sort(order.begin(), order.end(), earlier);
    }

    const size_t first_band = plan.bands.size();
    const size_t first_mark = plan.marks.size();
    const auto gather = [&](bool choosy) {
        plan.bands.resize(first_band);
        plan.marks.resize(first_mark);
        for (int64_t place = 0; place < op.queries(batch);) {
            Band& band = plan.bands.emplace_back();
            band.batch = batch;
            band.mask_head = mask_head;
            band.first_token = start + place;
            if (masked) band.first_mark = static_cast<int64_t>(plan.marks.size());
            for (; place < op.queries(batch) && band.tokens < limits.most_tokens; ++place) {
                const TokenKeys token = keys_of(order[place]);
                const Overlap counts = overlap(plan, band, token);
                if (choosy && band.tokens > 0 && !worth_joining(band, counts, device, limits)) break;
                join(plan, band, token, counts);
            }
        }
    };
    gather(true);
    if (full_bands_cost_less(std::span(plan.bands).subspan(first_band), device, limits)) gather(false);
}

void remeasure_band(const Attention& op, Plan& plan, Band& band) {
    const std::span<const int32_t> tokens = plan.tokens_of(band);
    band = {.batch = band.batch, .first_token = band.first_token, .any_range = {}, .all_range = {}};
    for (const int32_t token : tokens) {
        const TokenKeys keys{op.keys_allowed_by_rules(band.batch, token)};
        join(plan, band, keys, overlap(plan, band, keys));
    }
}

BlockCounts count_blocks(const Attention& op, const Plan& plan) {
    BlockCounts counts;
    int64_t total = 0;
    for (const Band& band : plan.bands) {
        total += ceil_div(op.keys(band.batch), kBlockKeys);
        for (int64_t block = first_block(band.any_range); block < end_block(band.any_range); ++block) {
            const Mark mark = plan.mark(op, band, block);
            counts.clear += mark == Mark::clear ? 1 : 0;
            counts.mixed += mark == Mark::mixed ? 1 : 0;
        }
    }
    counts.hidden = total - counts.clear - counts.mixed;
    return counts;
}

}  // namespace tilewise
