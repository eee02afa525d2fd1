#include "plan/planner.h"

#include <cmath>

#include "plan/bands.h"
#include "plan/deal.h"

namespace tilewise {
namespace {

// Loading and storing a row takes about as long as this many keys.
constexpr int64_t kRowSetupKeys = 16;

// Past the second height, a tall tile amortizes nothing more. It is not lowered below the first for many
// workers.
constexpr int64_t kLeastStrips = 2;
constexpr int64_t kMostStrips = 16;

// With this many pieces of work for each worker, the shares are even to a tenth. Few workers make do with
// fewer, since a finer cut would cost them more than it evens out.
int64_t pieces_per_worker(const DeviceTraits& device) { return std::min(device.workers, 12); }

int64_t values_per_cell(const Attention& op) { return op.key_size() + op.value_size() * (op.qv ? 2 : 1); }

int64_t state_bytes_per_row(const Attention& op) {
    return values_per_cell(op) * static_cast<int64_t>(sizeof(float));
}

bool heads_side_by_side(const Tensor& cache) {
    return cache.has_packed_rows() && cache.stride[2] == cache.row_bytes();
}

class Tiler {
public:
    Tiler(const Attention& op, const MaskMap& map, const DeviceTraits& device, Techniques techniques,
          Plan& plan)
        : op_(op), map_(map), device_(device), techniques_(techniques), plan_(plan) {
        int64_t most_rows = tall_tile_rows(op, device);
        if (!op.batch_invariant && device.workers > 1)
            most_rows = std::min(most_rows, rows_for_each_worker());
        // Heads with masks of their own see different keys, so they cannot share marks.
        members_ = map.differs_by_head() ? 1 : even_part(op.group_size(), most_rows);
        const int64_t masks = map.differs_by_head() ? op.heads() : 1;
        for (int64_t batch = 0; batch < op.batches(); ++batch) {
            for (int64_t head = 0; head < masks; ++head) {
                add_bands(op, map, device, {members_, band_tokens(batch, most_rows)}, batch, head, plan);
            }
        }
        low_tile_heads_ = choose_low_tile_heads();
    }

    // Tiles that read the same KV head follow one another, so that its keys stay in a shared cache.
    void add_tiles() {
        const auto bands = static_cast<int64_t>(plan_.bands.size());
        if (map_.differs_by_head()) {
            for (int64_t band = 0; band < bands; ++band) {
                const int64_t head = plan_.bands[band].mask_head;
                add_tile(band, head / op_.group_size(), head % op_.group_size());
            }
            return;
        }
        for (int64_t first = 0, end = 0; first < bands; first = end) {
            while (end < bands && plan_.bands[end].batch == plan_.bands[first].batch) ++end;
            for (int64_t kv_head = 0; kv_head < op_.kv_heads(); ++kv_head) {
                for (int64_t member = 0; member < op_.group_size(); member += members_) {
                    for (int64_t band = first; band < end; ++band) add_tile(band, kv_head, member);
                }
            }
        }
    }

private:
    // Tiles higher than a worker's share of the rows must be split. That pays while a span's keys still
    // outnumber its rows about four times, since each span sets up and merges all its rows.
    int64_t rows_for_each_worker() const {
        double rows = 0;
        double cells = 0;
        for (int64_t batch = 0; batch < op_.batches(); ++batch) {
            const auto own = static_cast<double>(op_.queries(batch) * op_.heads()) / device_.workers;
            rows += own;
            cells += own * static_cast<double>(op_.keys(batch));
        }
        const double in_a_piece = cells / static_cast<double>(kBlockKeys * pieces_per_worker(device_));
        const auto most = static_cast<int64_t>(
            std::min({std::max(rows, std::sqrt(cells) / 2), in_a_piece, double{kMaxLength}}));
        return std::max(most / device_.strip_rows, kLeastStrips) * device_.strip_rows;
    }

    // Cuts a sequence evenly, as far as whole strips allow, since a small last tile amortizes little.
    int64_t band_tokens(int64_t batch, int64_t most_rows) const {
        const int64_t even = even_part(std::max<int64_t>(op_.queries(batch), 1), most_rows / members_);
        return round_up(even * members_, device_.strip_rows) / members_;
    }

    bool takes_low_tile(const Band& band) const {
        return techniques_.low_tile && band.tokens * members_ <= device_.low_tile_rows;
    }

    // A low tile is bound by memory, so it takes KV heads that lie side by side and reads them in memory
    // order: as many as fit the fast memory and leave enough pieces for the workers.
    int64_t choose_low_tile_heads() const {
        if (map_.differs_by_head() || !heads_side_by_side(op_.k) || !heads_side_by_side(op_.v)) return 1;
        int64_t keys = 0;
        int64_t most_rows = 1;
        for (const Band& band : plan_.bands) {
            keys += band.keys;
            if (takes_low_tile(band)) most_rows = std::max(most_rows, band.tokens * members_);
        }
        const int64_t bytes_per_head = most_rows * state_bytes_per_row(op_) +
                                       kBlockKeys * std::max(op_.k.row_bytes(), op_.v.row_bytes());
        int64_t heads = std::min(op_.kv_heads(), device_.fast_memory_bytes / bytes_per_head);
        if (device_.workers > 1) {
            const int64_t pieces = techniques_.splits ? ceil_div(keys, kBlockKeys) : std::ssize(plan_.bands);
            heads = std::min(heads, op_.kv_heads() * pieces / (pieces_per_worker(device_) * device_.workers));
        }
        return even_part(op_.kv_heads(), std::max<int64_t>(heads, 1));
    }

    void add_tile(int64_t band_index, int64_t kv_head, int64_t member) {
        const Band& band = plan_.bands[band_index];
        const bool low = takes_low_tile(band);
        if (low && kv_head % low_tile_heads_ != 0) return;
        Tile tile{.kind = low ? TileKind::low : TileKind::tall,
                  .band = band_index,
                  .tokens = band.tokens,
                  .first_kv_head = kv_head,
                  .kv_heads = low ? std::min(low_tile_heads_, op_.kv_heads() - kv_head) : 1,
                  .first_member = member,
                  .members = std::min(members_, op_.group_size() - member)};
        // A tall tile's strips skip what they do not see; a low tile's rows all meet every key.
        const int64_t cells = low ? band.keys * band.tokens : band.cells;
        const int64_t pairs =
            (cells + kRowSetupKeys * band.tokens) * tile.members + band.keys * device_.key_read_cost;
        tile.cost = static_cast<double>(pairs) * static_cast<double>(tile.kv_heads * values_per_cell(op_));
        plan_.tiles.push_back(tile);
    }

    const Attention& op_;
    const MaskMap& map_;
    const DeviceTraits& device_;
    Techniques techniques_;
    Plan& plan_;
    int64_t members_ = 1;
    int64_t low_tile_heads_ = 1;
};

}  // namespace

int64_t tall_tile_rows(const Attention& op, const DeviceTraits& device) {
    const int64_t strips = device.fast_memory_bytes / (state_bytes_per_row(op) * device.strip_rows);
    return std::clamp<int64_t>(strips, 1, kMostStrips) * device.strip_rows;
}

void make_plan(const Attention& op, const MaskMap& map, const DeviceTraits& device, Techniques techniques,
               Plan& plan) {
    plan.tokens.clear();
    plan.marks.clear();
    plan.bands.clear();
    plan.tiles.clear();
    plan.spans.clear();
    plan.shares.clear();
    if (!op.out.empty()) Tiler(op, map, device, techniques, plan).add_tiles();
    const Splits free_or_fixed = op.batch_invariant ? Splits::fixed : Splits::free;
    deal_spans(device, techniques.splits ? free_or_fixed : Splits::none, plan);
    plan.blocks = count_blocks(op, plan);
}

void refit_plan(const Attention& op, Plan& plan) {
    for (Band& band : plan.bands) remeasure_band(op, plan, band);
    for (const Tile& tile : plan.tiles) recut_spans(tile, plan);
    plan.blocks = count_blocks(op, plan);
}

}  // namespace tilewise
