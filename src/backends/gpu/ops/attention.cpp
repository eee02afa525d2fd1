#include "backends/gpu/kv_upload.h"
#include "backends/gpu/ops/ops.h"

namespace tilewise::gpu {
namespace {

// Without repeats, or what lies past the longest sequence, if the host knows how long that is.
Tensor needed_mask(const Attention& op) {
    Tensor mask = *op.mask;
    for (const int axis : {0, 1, 2}) {
        // Kernels check lengths that are on the device against the mask's tokens.
        if (mask.stride[axis] == 0 && (axis < 2 || !op.has_device_indices()))
            mask.shape[axis] = std::min<int64_t>(mask.shape[axis], 1);
    }
    if (op.has_device_indices()) return mask;
    mask = slice(mask, 2, 0, std::min(mask.shape[2], op.max_queries()));
    return slice(mask, 3, 0, std::min(mask.shape[3], op.max_keys()));
}

// The parts of `out` and `lse`, or of a copy of one, that a sequence writes. Unused slots lie outside them.
Tensor written_out(const Attention& op, const Tensor& out, int64_t batch) {
    return slots_from(out, op.query_sequences.locate(op.q, batch, 0), op.queries(batch));
}

Tensor written_lse(const Attention& op, const Tensor& lse, int64_t batch) {
    const Slot slot = op.query_sequences.locate(op.q, batch, 0);
    return slice(slice(lse, 1, slot.row, 1), 3, slot.column, op.queries(batch));
}

}  // namespace

void encode(const Attention& op, const RunOptions& options, const BlockMask* held, Report& report,
            Encoder& encoder) {
    if (op.out.empty()) return;
    Attention staged = op;
    if (op.mask) staged.mask = held != nullptr ? held->mask : on_device(encoder, needed_mask(op));

    BlockMask own;
    if (!is_on_device(op.k)) {
        if (needs_block_mask(staged, options.techniques) && (held == nullptr || !held->shown)) {
            const auto reserve = [&](int64_t bytes) { return encoder.bulk().take(bytes); };
            encoder.mark(staged, options, reserve, own);
            held = &own;
        }
        upload_visible_keys(staged, held != nullptr && held->shown ? &*held->shown : nullptr, encoder);
    }

    DeviceTensors tensors(encoder, staged);
    encoder.launch(staged, options, held, report);
    tensors.download([&](const Tensor& from, const Tensor& to) {
        const auto written = same_view(to, op.out) ? written_out : written_lse;
        for (int64_t batch = 0; batch < op.batches(); ++batch)
            encoder.deliver(written(op, from, batch), written(op, to, batch));
    });
}

void hold_mask(const Attention& op, const RunOptions& options, Backend& backend, BlockMask& held,
               Encoder& encoder) {
    // A stream that is being captured refuses this, before there is memory to free.
    encoder.drain();
    const auto reserve = [&](int64_t bytes) {
        return Place::in(*held.memory.emplace_back(backend.allocate(std::max<int64_t>(bytes, 1))), 0);
    };
    const Tensor mask = held.mask = needed_mask(op);
    if (!is_on_device(mask)) {
        held.mask = packed_like(mask);
        const Place place = reserve(spanned_bytes(held.mask));
        held.mask.data = encoder.upload(place, spanned_bytes(held.mask));
        copy_tensor(mask, held.mask);
        held.mask.shape = mask.shape;
        held.mask.data = place.device;
        held.mask.buffer = place.buffer;
    }
    Attention staged = op;
    staged.mask = held.mask;
    if (needs_block_mask(staged, options.techniques)) encoder.mark(staged, options, reserve, held);
    // The plan may run on another stream.
    encoder.drain();
}

}  // namespace tilewise::gpu
