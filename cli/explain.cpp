#include <cmath>
#include <iostream>

#include "backends/cpu/cpu_plan.h"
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

// Several blocks are drawn as hidden or clear only if all of them are.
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
    const int64_t blocks = ceil_div(op.most_keys(), kBlockKeys);
    const auto q_blocks = static_cast<int64_t>(plan.q_blocks.size());
    const int64_t blocks_per_column = ceil_div(blocks, kMaxColumns);
    const int64_t q_blocks_per_line = ceil_div(q_blocks, kMaxLines);
    std::cout << "Block map: '.' empty, '#' full, '+' partial. A column is " << blocks_per_column * kBlockKeys
              << " keys.\n";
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
    std::cout << "\nBlocks   " << counts.empty << " empty, " << counts.full << " full, " << counts.partial
              << " partial: "
              << percent(static_cast<double>(counts.empty),
                         static_cast<double>(counts.empty + counts.full + counts.partial))
              << "% are skipped.\n"
              << "Query blocks    " << q_blocks
              << ", of tokens that see much the same keys. A block is a query block by " << kBlockKeys
              << " keys.\n";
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
        std::cout << "Tiles    " << count << (kind == TileKind::decode ? " decode" : " prefill")
                  << ", of up to " << largest.rows_per_kv_head()
                  << " rows (tokens x query heads: " << largest.tokens << " x " << largest.group_heads
                  << "), because\n         ";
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

std::string replay_of(const Attention& op, Device device, int64_t batch_hint) {
    if (op.mask) return "none, because the host needs the marks to know which keys to upload";
    if (device == Device::cuda) return "none, because cuda launches one op sooner without a graph";
    return replay_rule(batch_hint == kUnknownBatch ? tokens_of(&op) : batch_hint);
}

// For tensors in host memory.
void explain_placement(const measure::Workload& work, int64_t batch_hint) {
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
    std::cout << "         The tiles above are the cpu's; a GPU has its own sizes.\n"
              << "Copies   up: " << spanned_bytes(op.q) << " bytes of q, "
              << (op.mask ? spanned_bytes(*op.mask) : 0) << " of the mask and " << cache_bytes
              << " of visible keys. Down: " << spanned_bytes(op.out) << " of out.\n"
              << "Replay   " << replay_of(op, decision.device(), batch_hint) << ".\n";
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
    explain_placement(work, batch_hint);
    return 0;
}

}  // namespace tilewise::cli
