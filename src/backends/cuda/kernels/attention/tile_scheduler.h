// Assigns KV splits to blocks, from the live lengths. Each warp works that out for itself, a lane to a
// sequence, so no barrier and no earlier launch is needed.
#pragma once

#include "backends/cuda/kernels/attention/sequence.h"

namespace tilewise::cuda {

// One KV split of one tile.
struct Work {
    Sequence sequence;
    int batch;
    int tile;  // among the sequence's
    int kv_split, splits;
    int first_state;  // the KV splits of the split tiles before this one
};

class TileScheduler {
public:
    // The KV splits of the whole launch, once `find` has been called.
    TILEWISE_DEVICE int64_t kv_splits() const { return kv_splits_; }

    // Describes KV split `wanted`, or returns false if there is none. `wanted` must not fall between calls.
    TILEWISE_DEVICE bool find(const jobs::Attention& job, int64_t wanted, Work& work) {
        for (; first_batch_ < job.batches; first_batch_ += kLanes) {
            Sequence sequence{};
            const Load load = read_load(job, first_batch_, sequence);
            if (kv_splits_ < 0) count_kv_splits(job, load);
            if (wanted >= kv_splits_) return false;

            const int splits = job.tiling.splits(load.steps, total_steps_);
            const int64_t kv_splits = load.tiles * splits;
            const int states = splits > 1 ? static_cast<int>(kv_splits) : 0;
            const int64_t end = kv_splits_before_ + running_sum(kv_splits, lanes(job));
            const int end_state = states_before_ + running_sum(states, lanes(job));
            if (const uint32_t owners = ptx::ballot(wanted < end); owners != 0) {
                const int owner = ptx::lowest_bit(owners);
                const auto from_owner = [=](int value) { return ptx::shuffle(value, owner); };
                const int place = from_owner(static_cast<int>(wanted - (end - kv_splits)));
                const int count = from_owner(splits);
                const SequenceLengths& lengths = sequence.lengths;
                work = {{{from_owner(lengths.queries), from_owner(lengths.keys),
                          from_owner(lengths.first_position)},
                         from_owner(sequence.query_row),
                         from_owner(sequence.query_start),
                         from_owner(sequence.key_row),
                         from_owner(sequence.key_start)},
                        first_batch_ + owner,
                        place / count,
                        place % count,
                        count,
                        count > 1 ? from_owner(end_state - states) + place - place % count : 0};
                // Only indices that change during the launch could overrun the workspace.
                return count == 1 || work.first_state + count <= job.max_partial_states;
            }
            kv_splits_before_ = ptx::shuffle(end, kLanes - 1);
            states_before_ = ptx::shuffle(end_state, kLanes - 1);
        }
        return false;
    }

private:
    static TILEWISE_DEVICE int lanes(const jobs::Attention& job) { return lesser(job.batches, kLanes); }

    // Reads the lane's sequence. A wrong one has no tiles, and steps below zero.
    static TILEWISE_DEVICE Load read_load(const jobs::Attention& job, int first_batch, Sequence& sequence) {
        if (first_batch + lane_index() >= job.batches) return {};
        sequence = read_sequence(job, first_batch + lane_index());
        return sequence.is_wrong() ? Load{0, -1} : job.tiling.load_of(job.rules, sequence.lengths);
    }

    // The splits follow from the sum of all steps, so this takes two passes. A small batch is read only once.
    TILEWISE_DEVICE void count_kv_splits(const jobs::Attention& job, Load first) {
        bool met_wrong = false;
        TILEWISE_NO_UNROLL
        for (int pass = 0; pass < 2; ++pass) {
            int64_t sum = 0;
            Sequence unused{};
            for (int batch = 0; batch < job.batches; batch += kLanes) {
                const Load load = batch == 0 ? first : read_load(job, batch, unused);
                met_wrong |= load.steps < 0;
                sum +=
                    pass == 0 ? load.total_steps() : load.tiles * job.tiling.splits(load.steps, total_steps_);
            }
            sum = ptx::shuffle(running_sum(sum, lanes(job)), lanes(job) - 1);
            if (pass == 0) total_steps_ = sum;
            kv_splits_ = sum;
        }
        if (ptx::ballot(met_wrong) != 0 && !spoil_wrong_sequences(job)) kv_splits_ = 0;
        // Only indices that change during the launch could give so many.
        if (kv_splits_ > job.max_kv_splits) kv_splits_ = 0;
    }

    int64_t kv_splits_ = -1;
    int64_t total_steps_ = 0;
    int64_t kv_splits_before_ = 0;
    int states_before_ = 0;
    int first_batch_ = 0;
};

}  // namespace tilewise::cuda
