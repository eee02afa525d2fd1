#include <cmath>
#include <iostream>

#include "backends/cpu/cpu_plan.h"
#include "backends/gpu/backend.h"
#include "commands.h"
#include "core/error.h"
#include "measure/workload.h"
#include "plan/cpu/planner.h"
#include "schedule/account.h"

namespace tilewise::cli {
namespace {

constexpr int64_t kMaxColumns = 64;
constexpr int64_t kMaxLines = 24;

int64_t percent(double part, double whole) { return std::lround(100 * part / whole); }

std::string_view name_of(TileKind kind) { return kind == TileKind::decode ? "decode" : "prefill"; }

// Several blocks are drawn as empty or full only if all of them are.
char symbol_of(const Attention& op, const Plan& plan, std::span<const QueryBlock> q_blocks, int64_t first,
               int64_t end) {
    const BlockState mark = plan.mark(op, q_blocks[0], first);
    for (const QueryBlock& q_block : q_blocks) {
        for (int64_t block = first; block < end; ++block) {
            if (plan.mark(op, q_block, block) != mark) return '+';
        }
    }
    if (mark == BlockState::partial) return '+';
    return mark == BlockState::full ? '#' : '.';
}

void draw_map(const Attention& op, const Plan& plan) {
    const int64_t blocks = ceil_div(op.max_keys(), kBlockKeys);
    const auto q_blocks = static_cast<int64_t>(plan.q_blocks.size());
    const int64_t blocks_per_column = ceil_div(blocks, kMaxColumns);
    const int64_t q_blocks_per_line = ceil_div(q_blocks, kMaxLines);
    std::cout << "Block mask\n";
    for (int64_t first = 0; first < q_blocks; first += q_blocks_per_line) {
        const auto line =
            std::span(plan.q_blocks).subspan(first, std::min(q_blocks_per_line, q_blocks - first));
        std::cout << "  ";
        for (int64_t block = 0; block < blocks; block += blocks_per_column) {
            std::cout << symbol_of(op, plan, line, block, std::min(block + blocks_per_column, blocks));
        }
        const int64_t tokens = line.back().first_token + line.back().tokens - line[0].first_token;
        std::cout << "  " << (tokens > 1 ? text(tokens, " tokens from ") : "token ")
                  << plan.tokens[line[0].first_token] << '\n';
    }
    const BlockCounts& counts = plan.blocks;
    std::cout << "  . empty: neither K nor V is read   # full: the mask is not read   + partial\n"
              << "  A column is " << blocks_per_column * kBlockKeys << " keys. A block is " << kBlockKeys
              << " keys by a query block: tokens that see much the same keys.\n\n"
              << "Blocks   " << counts.empty << " empty, " << counts.full << " full and " << counts.partial
              << " partial, in " << q_blocks << (q_blocks == 1 ? " query block: " : " query blocks: ")
              << percent(static_cast<double>(counts.empty),
                         static_cast<double>(counts.empty + counts.full + counts.partial))
              << "% are skipped.\n";
}

void explain_tiles(const Attention& op, const Plan& plan, const DeviceTraits& device, Techniques techniques) {
    for (const TileKind kind : {TileKind::decode, TileKind::prefill}) {
        int64_t count = 0;
        Tile largest;
        for (const Tile& tile : plan.tiles) {
            if (tile.kind != kind) continue;
            ++count;
            if (tile.rows() > largest.rows()) largest = tile;
        }
        if (count == 0) continue;
        std::cout << "Tiles    " << count << ' ' << name_of(kind) << ", of up to "
                  << largest.rows_per_kv_head() << " rows (tokens x heads of a GQA group: " << largest.tokens
                  << " x " << largest.group_heads << "), because\n         ";
        if (kind == TileKind::decode) {
            std::cout << "the rows fit the decode kernel's " << device.decode_tile_rows << ". Each reads "
                      << largest.kv_heads << " of the KV heads, in memory order.\n";
        } else if (!techniques.decode_kernel) {
            std::cout << "the decode kernel is turned off.\n";
        } else {
            std::cout << "the rows pass the decode kernel's " << device.decode_tile_rows << ". Up to "
                      << prefill_tile_rows(op, device) << " fit the fast memory.\n";
        }
    }
}

void explain_splits(const Plan& plan, const DeviceTraits& device, Techniques techniques) {
    int64_t split = 0;
    int64_t max_kv_splits = 1;
    for (const Tile& tile : plan.tiles) {
        split += tile.kv_splits > 1 ? 1 : 0;
        max_kv_splits = std::max(max_kv_splits, tile.kv_splits);
    }
    std::cout << "Splits   ";
    if (split > 0) {
        std::cout << split << " of the tiles, into up to " << max_kv_splits
                  << " KV splits, so that each worker gets an equal share of the visible keys.\n";
    } else if (!techniques.splits) {
        std::cout << "none, because they are turned off.\n";
    } else if (plan.workers() == 1) {
        std::cout << "none, because "
                  << (device.workers == 1 ? "there is one thread.\n" : "the work is too small to share.\n");
    } else {
        std::cout << "none, because whole tiles already give the workers equal shares.\n";
    }
    double total = 0;
    double busiest = 0;
    for (int worker = 0; worker < plan.workers(); ++worker) {
        total += plan.cost_of_share(worker);
        busiest = std::max(busiest, plan.cost_of_share(worker));
    }
    std::cout << "Workers  " << plan.workers() << " of " << device.workers << "; the busiest has "
              << percent(busiest, total) << "% of the work.\n";
}

void explain_launches(const Attention& op, const gpu::GpuBackend& backend, const RunOptions& options) {
    for (const Grid& grid : backend.plan(op, options)) {
        const Tiling& tiling = grid.tiling;
        int64_t tiles = 0;
        int max_kv_splits = 1;
        for (const DealtSequence& sequence : deal_sequences(op, tiling)) {
            tiles += int64_t{sequence.q_blocks} * tiling.parts;
            max_kv_splits = std::max(max_kv_splits, sequence.kv_splits);
        }
        std::cout << "Launch   the " << name_of(grid.shape.kind) << " kernel"
                  << (grid.shape.uses_matrices ? " on matrix units" : "") << ", with tiles of up to "
                  << tiling.q_block_tokens << " x " << tiling.group_heads << " rows. Tiles: " << tiles
                  << ". KV splits of each: up to " << max_kv_splits << ". Processors: " << tiling.processors
                  << ".\n";
    }
}

std::string replay_of(const Attention& op, const gpu::GpuBackend& backend, int64_t batch_hint) {
    if (op.mask) return "none, because the host needs the block mask to know which keys to upload";
    if (!backend.replays_single_ops())
        return text("none, because ", backend.name(), " launches one op sooner without a graph");
    return replay_rule(batch_hint == kUnknownBatch ? tokens_of(&op) : batch_hint);
}

// For tensors in host memory.
void explain_placement(const measure::Workload& work, const RunOptions& options, int64_t batch_hint) {
    const Attention& op = work.op;
    const Settings settings = Settings::from_environment();
    const Placer placer(settings, available_backends());
    Decision decision;
    try {
        decision = placer.place(&op, batch_hint, std::nullopt);
    } catch (const Unsupported& refusal) {
        std::cout << "Device   none: " << refusal.what() << ".\n";
        return;
    }
    std::cout << "Device   " << decision.text() << ".\n";
    if (decision.device() == Device::cpu) {
        std::cout << "Copies   none, and nothing to replay.\n";
        return;
    }
    const int64_t cache_bytes = work.visible_keys * op.kv_heads() * (op.k.row_bytes() + op.v.row_bytes());
    const auto& backend = dynamic_cast<const gpu::GpuBackend&>(*decision.placement->backend);
    std::cout << "         The tiles above are the cpu's. It gets these:\n";
    explain_launches(op, backend, options);
    std::cout << "Copies   up: " << spanned_bytes(op.q) << " bytes of q, "
              << (op.mask ? spanned_bytes(*op.mask) : 0) << " of the mask and " << cache_bytes
              << " of visible keys. Down: " << spanned_bytes(op.out) << " of out.\n"
              << "Replay   " << replay_of(op, backend, batch_hint) << ".\n";
}

}  // namespace

int explain(const measure::Case& shape, const RunOptions& options, int64_t batch_hint) {
    const measure::Workload work = measure::describe_case(shape);
    const cpu::KernelSet& kernels = cpu::best_kernels();
    cpu::CpuPlan planned(kernels);
    planned.make(work.op, options);
    const Plan& plan = planned.plan();
    const DeviceTraits device = cpu::cpu_traits(kernels, options.threads.count());
    std::cout << shape.name << ": q " << shape_text(work.op.q) << ", " << info(shape.cache).name << " cache "
              << shape_text(work.op.k) << ", on the cpu (" << kernels.name << ")\n\n";
    draw_map(work.op, plan);
    explain_tiles(work.op, plan, device, options.techniques);
    explain_splits(plan, device, options.techniques);
    explain_placement(work, options, batch_hint);
    return 0;
}

}  // namespace tilewise::cli
