#include "backends/gpu_backend.h"

#include "backends/replay_policy.h"
#include "core/error.h"

namespace tilewise {

bool Surplus::has_lasted(int64_t held_bytes, int64_t needed_bytes) {
    constexpr int64_t kAlwaysKeptBytes = int64_t{256} << 20;
    constexpr int kMaxSparseUses = 64;
    const bool is_sparse = held_bytes > std::max(kAlwaysKeptBytes, 4 * needed_bytes);
    sparse_uses_ = is_sparse ? sparse_uses_ % kMaxSparseUses + 1 : 0;
    return sparse_uses_ == kMaxSparseUses;
}

bool is_aligned(const Tensor& tensor) {
    auto offsets = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data));
    for (const int64_t stride : tensor.stride) offsets |= stride;
    return offsets % info(tensor.format).alignment() == 0;
}

std::optional<std::string> GpuBackend::why_not(OpRef op) {
    if (const auto* attention = as<Attention>(op);
        attention != nullptr && is_on_device(attention->k) != is_on_device(attention->v))
        return "k and v must both be in host memory, or both on the device";
    std::optional<std::string> reason;
    const auto look_at = [&](std::string_view name, const Tensor& tensor, Access = Access::read) {
        if (!reason && tensor.buffer != nullptr && !is_aligned(tensor))
            reason = text(name, ": in a device buffer, its data and strides must be multiples of ",
                          info(tensor.format).alignment(), " bytes");
    };
    for_each_tensor(op, look_at);
    if (has_device_indices(op)) {
        for (const Named& indices : indices_of(op)) look_at(indices.name, *indices.tensor);
    }
    return reason;
}

Report GpuBackend::launch(OpRef op, const RunOptions& options) {
    Task task{op, options.techniques};
    compute({.tasks = {&task, 1}, .threads = options.threads, .batch_hint = ReplayPolicy::kMaxTokens + 1});
    return task.report;
}

Tensor written_out(const Attention& op, const Tensor& out, int64_t batch) {
    return slots_from(out, op.query_sequences.locate(op.q, batch, 0), op.queries(batch));
}

Tensor written_lse(const Attention& op, const Tensor& lse, int64_t batch) {
    const Slot slot = op.query_sequences.locate(op.q, batch, 0);
    return slice(slice(lse, 1, slot.row, 1), 3, slot.column, op.queries(batch));
}

}  // namespace tilewise
