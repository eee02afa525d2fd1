#include "backends/cuda/attention.h"

#include "backends/cuda/host_cache.h"
#include "backends/gpu_backend.h"

namespace tilewise::cuda {
namespace {

// A host mask goes without what lies past the longest sequence, if the host knows how long that is.
Tensor needed_mask(const Attention& op) {
    Tensor mask = *op.mask;
    if (mask.buffer != nullptr || op.has_device_indices()) return mask;
    mask = slice(mask, 2, 0, std::min(mask.shape[2], op.max_queries()));
    return slice(mask, 3, 0, std::min(mask.shape[3], op.most_keys()));
}

class Encoder {
public:
    Encoder(const Attention& op, const AttentionSetup& setup, Queue& queue)
        : op_(op), setup_(setup), queue_(queue), out_(queue, op.out), lse_(queue, op.lse) {
        describe_mask();
        describe_cache();
        describe_rows();
    }

    const jobs::Counts* start_counting() {
        counts_ = queue_.staging().take(sizeof(jobs::Counts));
        *reinterpret_cast<jobs::Counts*>(counts_.host) = {};
        queue_.uploads().add(counts_, sizeof(jobs::Counts));
        job_.counts = reinterpret_cast<jobs::Counts*>(counts_.device);
        return reinterpret_cast<const jobs::Counts*>(counts_.host);
    }

    void launch(const AttentionLaunch& planned) {
        const auto& [tile, grid] = planned;
        job_.tiling = grid.tiling;
        job_.max_kv_splits = narrow(grid.max_kv_splits);
        job_.max_partial_states = narrow(grid.max_partial_states);
        job_.slices = tile.shape.slices;
        job_.pairs_rows = tile.pairs_rows ? 1 : 0;
        job_.tile_bytes = tile.tile_bytes;
        job_.scales_offset = tile.scales_offset;

        const int64_t state_bytes =
            grid.max_partial_states * grid.tiling.q_block_tokens * grid.tiling.group_heads * tile.state_bytes;
        job_.marks = is_marked() ? held_or_new_marks(grid.tiling) : jobs::Marks{};
        const bool must_mark = is_marked() && job_.marks.q_blocks == nullptr;
        Workspace& workspace = queue_.workspace();
        job_.states = workspace.scratch(state_bytes + (must_mark ? marks_bytes(job_.marks) : 0));
        job_.tickets = workspace.tickets(1 + grid.max_partial_states);
        job_.fault = queue_.fault_sink();
        if (must_mark)
            job_.marks =
                mark(queue_, marking_for(queue_, op_, *mask_, false), job_.marks, job_.states + state_bytes);
        queue_.launch(tile.kernel, job_, grid.max_kv_splits, setup_.gpu.processors);
    }

    void deliver() {
        out_.deliver(op_.batches(), std::bind_front(written_out, std::cref(op_)));
        lse_.deliver(op_.batches(), std::bind_front(written_lse, std::cref(op_)));
        if (job_.counts != nullptr) queue_.downloads().add(counts_, sizeof(jobs::Counts));
    }

private:
    bool is_marked() const { return mask_ && setup_.techniques.block_mask; }

    jobs::Marks held_or_new_marks(const Tiling& tiling) const {
        const jobs::Marks wanted = marks_for(*mask_, tiling);
        if (setup_.held_mask == nullptr) return wanted;
        const auto q_blocks = [](const jobs::Marks& marks) {
            return std::pair(marks.q_block_tokens, marks.token_count);
        };
        const auto found = std::ranges::find(setup_.held_mask->marks, q_blocks(wanted), q_blocks);
        return found != setup_.held_mask->marks.end() ? *found : wanted;
    }

    void describe_mask() {
        const auto reach = [&](int axis) {
            return op_.mask && op_.mask->shape[axis] != 1 ? narrow(op_.mask->shape[axis]) : INT32_MAX;
        };
        job_.mask_tokens = reach(2);
        job_.mask_keys = reach(3);
        if (!op_.mask) return;
        job_.has_mask_for_each_head = op_.mask->shape[1] > 1 ? 1 : 0;
        const Tensor mask =
            setup_.held_mask != nullptr ? setup_.held_mask->mask : on_device(queue_, needed_mask(op_));
        if (mask.empty()) return;
        mask_ = mask;
        job_.mask = view_of(mask);
    }

    void describe_cache() {
        if (op_.k.buffer != nullptr) {
            job_.k = view_of(op_.k);
            job_.v = view_of(op_.v);
            job_.keys = input_sequences(queue_, op_.key_sequences, op_.k, op_.batches(), [&](int64_t batch) {
                return KeyRange{0, op_.keys(batch)};
            });
        } else if (!is_marked()) {
            upload_visible_keys(op_, nullptr, queue_, job_);
        } else if (setup_.held_mask != nullptr && setup_.held_mask->shown) {
            upload_visible_keys(op_, &*setup_.held_mask->shown, queue_, job_);
        } else {
            const ShownKeys shown(queue_, op_, *mask_);
            upload_visible_keys(op_, &shown, queue_, job_);
        }
    }

    void describe_rows() {
        job_.q = input_view(queue_, op_.q);
        job_.qv = input_view(queue_, op_.qv);
        job_.mask_scales = input_view(queue_, op_.mask_scales);
        job_.slopes = input_view(queue_, op_.alibi_slopes);
        job_.sinks = input_view(queue_, op_.sinks);
        job_.q_descales = input_view(queue_, op_.q_descales);
        job_.k_descales = input_view(queue_, op_.k_descales);
        job_.v_descales = input_view(queue_, op_.v_descales);
        job_.queries = input_sequences(queue_, op_.query_sequences, op_.q);
        job_.first_positions = input_indices(queue_, op_.first_positions);
        job_.out = out_.view();
        job_.lse = lse_.view();
        job_.rules = op_.rules;
        job_.batches = narrow(op_.batches());
        job_.heads = narrow(op_.heads());
        job_.group_size = narrow(op_.group_size());
        job_.scale = static_cast<float>(op_.score_scale());
        job_.softcap = op_.softcap;
    }

    const Attention& op_;
    const AttentionSetup& setup_;
    Queue& queue_;
    Output out_, lse_;
    std::optional<Tensor> mask_;  // on the device
    Place counts_;
    jobs::Attention job_ = jobs::Attention();
};

}  // namespace

Report Tally::report() const {
    if (counts == nullptr) return {};
    return {.blocks = {counts->empty, counts->full, counts->partial},
            .decode_tiles = counts->decode_tiles,
            .prefill_tiles = counts->prefill_tiles,
            .split_tiles = counts->split_tiles,
            .kv_splits = counts->kv_splits,
            .matrix_tiles = prefill_tiles_use_matrices ? counts->prefill_tiles : 0};
}

Tally encode(const Attention& op, const AttentionSetup& setup, bool must_count, Queue& queue) {
    const std::vector<AttentionLaunch> launches = plan_attention(op, setup.gpu, setup.techniques);
    if (launches.empty()) return {};
    if (setup.held_mask != nullptr) {
        for (const SharedMemory& memory : setup.held_mask->memory) queue.workspace().use(memory);
    }
    Encoder encoder(op, setup, queue);
    const Tally tally{must_count || queue.staging().taken() > 0 ? encoder.start_counting() : nullptr,
                      launches.back().tile.kernel.width > 0};
    for (const AttentionLaunch& launch : launches) encoder.launch(launch);
    encoder.deliver();
    return tally;
}

HeldMask hold_mask(const Attention& op, const AttentionSetup& setup, Queue& queue) {
    queue.require_no_capture();
    HeldMask held{needed_mask(op)};
    if (held.mask.empty()) return held;
    const auto allocate = [&](int64_t bytes) {
        return held.memory.emplace_back(std::make_shared<Memory>(device_memory(bytes)))->get();
    };
    if (held.mask.buffer == nullptr) {
        const Staged staged(queue.staging(), held.mask);
        copy_tensor(held.mask, staged.host);
        held.mask = staged.device;
        held.mask.data = allocate(staged.bytes());
        queue.uploads().add_alone({staged.host.data, held.mask.data}, staged.bytes());
    }
    if (!setup.techniques.block_mask) return held;
    for (const AttentionLaunch& launch : plan_attention(op, setup.gpu, setup.techniques)) {
        const jobs::Marks shape = marks_for(held.mask, launch.grid.tiling);
        held.marks.push_back(
            mark(queue, marking_for(queue, op, held.mask, true), shape, allocate(marks_bytes(shape))));
    }
    if (op.k.buffer == nullptr) held.shown.emplace(queue, op, held.mask);
    // The plan may run on another stream.
    queue.drain();
    return held;
}

}  // namespace tilewise::cuda
