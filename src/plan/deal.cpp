#include "plan/deal.h"

#include <bit>

namespace tilewise {
namespace {

// A share may be off by this part of itself before a split is worth its merge.
constexpr double kShareTolerance = 0.02;

// A piece that is cut only for others to take is at least this part of a share, and this many times the work
// that justifies a worker, since it starts with nothing prefetched.
constexpr double kLeastPieceOfShare = 1.0 / 24;
constexpr double kLeastPieceWakeups = 48;

constexpr int64_t kLeastFixedKeys = 1024;
constexpr int64_t kMostFixedSplits = 64;

Span whole_span(int64_t tile, const Band& band) {
    return {tile, first_block(band.any_range), end_block(band.any_range), band.keys};
}

class Dealer {
public:
    Dealer(const DeviceTraits& device, Splits splits, Plan& plan) : plan_(plan), splits_(splits) {
        double total = 0;
        for (const Tile& tile : plan.tiles) total += tile.cost;
        const double worth_waking =
            total / static_cast<double>(std::max<int64_t>(device.least_worker_cost, 1));
        workers_ = static_cast<int>(std::clamp<double>(worth_waking, 1, device.workers));
        share_ = total / workers_;
        if (splits == Splits::free && workers_ > 1 && device.steals_work) {
            least_piece_ = std::max(share_ * kLeastPieceOfShare,
                                    static_cast<double>(device.least_worker_cost) * kLeastPieceWakeups);
        }
    }

    void deal_all() {
        plan_.shares.push_back(0);
        for (size_t index = 0; index < plan_.tiles.size(); ++index) {
            Tile& tile = plan_.tiles[index];
            tile.first_span = span_count();
            if (splits_ == Splits::fixed && tile.kind == TileKind::low) {
                deal_fixed(static_cast<int64_t>(index));
            } else {
                deal(static_cast<int64_t>(index));
            }
            tile.spans = span_count() - tile.first_span;
            dealt_ += tile.cost;
        }
        end_share();
    }

private:
    int64_t span_count() const { return static_cast<int64_t>(plan_.spans.size()); }

    void end_share() {
        if (span_count() > plan_.shares.back()) plan_.shares.push_back(span_count());
        ++worker_;
    }

    void deal(int64_t index) {
        const Tile& tile = plan_.tiles[index];
        const Band& band = plan_.bands[tile.band];
        const auto keys = static_cast<double>(band.keys);
        const double keys_per_cost = keys / tile.cost;
        // The fewest keys that get a span of their own.
        const double least =
            splits_ == Splits::free
                ? std::min(keys / 2, std::max(kBlockKeys / 2.0, kShareTolerance * share_ * keys_per_cost))
                : keys / 2;

        Span rest = whole_span(index, band);
        while (worker_ + 1 < workers_) {
            const auto left = static_cast<double>(rest.keys);
            const double room = (share_ * (worker_ + 1) - dealt_) * keys_per_cost - (keys - left);
            if (left - room <= least) break;
            if (splits_ == Splits::free && room >= least) {
                add_spans(cut_front(plan_, band, rest, room));
                if (rest.keys == 0) return;
            }
            end_share();
        }
        add_spans(rest);
    }

    void deal_fixed(int64_t index) {
        const Tile& tile = plan_.tiles[index];
        const Band& band = plan_.bands[tile.band];
        const auto piece = static_cast<double>(std::max(kLeastFixedKeys, band.keys / kMostFixedSplits));
        Span rest = whole_span(index, band);
        do {
            const double done =
                band.keys == 0 ? 0 : 1 - static_cast<double>(rest.keys) / static_cast<double>(band.keys);
            while (worker_ + 1 < workers_ &&
                   dealt_ + done * tile.cost >= share_ * (worker_ + 1 - kShareTolerance))
                end_share();
            plan_.spans.push_back(cut_front(plan_, band, rest, piece));
        } while (rest.keys > 0);
    }

    // A low tile is cheap to merge, so a long span of one is cut into ever smaller pieces. A worker that is
    // done early can then take over the end of a slower one's share.
    void add_spans(Span rest) {
        const Tile& tile = plan_.tiles[rest.tile];
        const Band& band = plan_.bands[tile.band];
        const double least_keys = least_piece_ * static_cast<double>(band.keys) / tile.cost;
        while (tile.kind == TileKind::low && rest.keys > 0 &&
               static_cast<double>(rest.keys) >= 2 * least_keys) {
            plan_.spans.push_back(cut_front(plan_, band, rest, static_cast<double>(rest.keys) / 2));
            if (rest.keys == 0) return;
        }
        plan_.spans.push_back(rest);
    }

    Plan& plan_;
    Splits splits_;
    int workers_ = 1;
    double share_ = 0;
    double least_piece_ = kInfinity;
    int worker_ = 0;
    double dealt_ = 0;  // the cost of the tiles before the current one
};

}  // namespace

Span cut_front(const Plan& plan, const Band& band, Span& rest, double keys) {
    Span front{rest.tile, rest.first_block, rest.first_block, 0};
    for (; front.end_block < rest.end_block; ++front.end_block) {
        const int more = std::popcount(plan.block_keys(band, front.end_block).seen_by_any);
        if (front.keys > 0 && static_cast<double>(front.keys) + more / 2.0 > keys) break;
        front.keys += more;
    }
    rest.first_block = front.end_block;
    rest.keys -= front.keys;
    return front;
}

void deal_spans(const DeviceTraits& device, Splits splits, Plan& plan) {
    Dealer(device, splits, plan).deal_all();
}

void recut_spans(const Tile& tile, Plan& plan) {
    const Band& band = plan.bands[tile.band];
    Span rest = whole_span(plan.spans[tile.first_span].tile, band);
    for (int64_t left = tile.spans; left > 0; --left) {
        plan.spans[tile.first_span + tile.spans - left] =
            cut_front(plan, band, rest, static_cast<double>(rest.keys) / static_cast<double>(left));
    }
}

}  // namespace tilewise
