#include "core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/device_buffer.h"
#include "core/error.h"

namespace tilewise {
namespace {

// More than any address space, and small enough that the offsets of four axes add up within 64 bits.
constexpr int64_t kMaxAxisBytes = int64_t{1} << 58;

void check_shape(std::string_view name, Format format, int rank, const int64_t* shape) {
    if (rank < 1 || rank > kMaxRank) reject(name, ": rank must be 1 to ", kMaxRank, ", not ", rank);
    for (int axis = 0; axis < rank; ++axis) {
        if (shape[axis] < 0 || shape[axis] > kMaxLength) {
            reject(name, ": shape[", axis, "] must be 0 to ", kMaxLength, ", not ", shape[axis]);
        }
    }
    if (shape[rank - 1] % info(format).block_values != 0) {
        reject(name, ": a row of ", shape[rank - 1], " values is not whole ", info(format).name,
               " blocks of ", info(format).block_values);
    }
}

int64_t axis_bytes(std::string_view name, int64_t steps, int64_t stride) {
    int64_t bytes = 0;
    if (__builtin_mul_overflow(steps, stride, &bytes) || bytes > kMaxAxisBytes || bytes < -kMaxAxisBytes) {
        reject(name, ": its shape and strides reach past any address");
    }
    return bytes;
}

int64_t steps_along(const Tensor& tensor, int axis) {
    return tensor.shape[axis] / (axis == kMaxRank - 1 ? info(tensor.format).block_values : 1);
}

struct ByteSpan {
    uintptr_t first;
    uintptr_t size;
};

// From the first byte to the last, leaving out the axes whose strides are multiples of `period`, if that is
// set.
ByteSpan byte_span(const Tensor& tensor, int64_t period = 0) {
    ByteSpan bytes{reinterpret_cast<uintptr_t>(tensor.data),
                   static_cast<uintptr_t>(info(tensor.format).block_bytes)};
    for (int axis = 0; axis < kMaxRank; ++axis) {
        if (period > 0 && tensor.stride[axis] % period == 0) continue;
        const int64_t reach = (steps_along(tensor, axis) - 1) * tensor.stride[axis];
        bytes.first += std::min<int64_t>(reach, 0);
        bytes.size += std::abs(reach);
    }
    return bytes;
}

// Whether they take different parts of each period, as slices of one buffer do.
bool take_turns(const Tensor& a, const Tensor& b, int64_t period) {
    if (period == 0) return false;
    const ByteSpan in_a = byte_span(a, period);
    const ByteSpan in_b = byte_span(b, period);
    const uintptr_t gap = (in_b.first % period + period - in_a.first % period) % period;
    return gap >= in_a.size && gap + in_b.size <= static_cast<uintptr_t>(period);
}

// Two buffers may wrap the same memory.
bool share_addresses(const DeviceBuffer* a, const DeviceBuffer* b) {
    if (a == b) return true;
    return a != nullptr && b != nullptr && !a->is_temporary() && !b->is_temporary() &&
           a->device() == b->device();
}

}  // namespace

Tensor make_tensor(std::string_view name, void* data, Format format, int rank, const int64_t* shape,
                   const int64_t* strides) {
    check_shape(name, format, rank, shape);
    Tensor tensor{static_cast<std::byte*>(data), format, rank};
    std::copy_n(shape, rank, tensor.shape.end() - rank);
    if (tensor.empty()) return tensor;
    std::copy_n(strides, rank, tensor.stride.end() - rank);
    for (int axis = 0; axis < kMaxRank; ++axis) {
        if (steps_along(tensor, axis) == 1) tensor.stride[axis] = 0;
        axis_bytes(name, steps_along(tensor, axis), tensor.stride[axis]);
    }
    return tensor;
}

void dense_strides(std::string_view name, Format format, int rank, const int64_t* shape, int64_t* strides) {
    check_shape(name, format, rank, shape);
    Shape dense{};
    dense[rank - 1] = info(format).block_bytes;
    int64_t bytes = packed_bytes(format, shape[rank - 1]);
    for (int axis = rank - 2; axis >= 0; --axis) {
        dense[axis] = bytes;
        bytes = axis_bytes(name, shape[axis], bytes);
    }
    std::copy_n(dense.begin(), rank, strides);
}

Tensor slice(const Tensor& tensor, int axis, int64_t first, int64_t count) {
    Tensor part = tensor;
    part.data += first * tensor.stride[axis];
    part.shape[axis] = count;
    if (count <= 1) part.stride[axis] = 0;
    return part;
}

Tensor packed_like(const Tensor& tensor) {
    Tensor packed{.format = tensor.format, .rank = tensor.rank, .shape = tensor.shape};
    if (tensor.empty()) return packed;
    int64_t bytes = info(tensor.format).block_bytes;
    for (int axis = kMaxRank - 1; axis >= 0; --axis) {
        if (axis < kMaxRank - 1 && tensor.stride[axis] == 0) packed.shape[axis] = 1;
        if (steps_along(packed, axis) > 1) packed.stride[axis] = bytes;
        bytes = axis_bytes("tensor", steps_along(packed, axis), bytes);
    }
    return packed;
}

std::byte* lowest_byte(const Tensor& tensor) {
    return tensor.empty() ? tensor.data : std::bit_cast<std::byte*>(byte_span(tensor).first);
}

int64_t spanned_bytes(const Tensor& tensor) {
    return tensor.empty() ? 0 : static_cast<int64_t>(byte_span(tensor).size);
}

void copy_tensor(const Tensor& from, const Tensor& to) {
    if (to.empty()) return;
    // Inner axes that have no gaps on either side join into one run of bytes.
    Shape steps{to.shape[0], to.shape[1], to.shape[2], steps_along(to, 3)};
    int64_t run = info(to.format).block_bytes;
    for (int axis = kMaxRank - 1; axis >= 0; --axis) {
        if (steps[axis] > 1 && (from.stride[axis] != run || to.stride[axis] != run)) break;
        run *= std::exchange(steps[axis], 1);
    }
    for (int64_t i = 0; i < steps[0]; ++i) {
        for (int64_t j = 0; j < steps[1]; ++j) {
            for (int64_t k = 0; k < steps[2]; ++k) {
                for (int64_t l = 0; l < steps[3]; ++l)
                    std::memcpy(to.row(i, j, k) + l * to.stride[3], from.row(i, j, k) + l * from.stride[3],
                                run);
            }
        }
    }
}

bool may_overlap(const Tensor& a, const Tensor& b) {
    if (a.empty() || b.empty() || !share_addresses(a.buffer, b.buffer)) return false;
    const ByteSpan all_a = byte_span(a);
    const ByteSpan all_b = byte_span(b);
    if (all_a.first >= all_b.first + all_b.size || all_b.first >= all_a.first + all_a.size) return false;
    const auto apart = [&](int64_t stride) { return take_turns(a, b, std::abs(stride)); };
    return std::none_of(a.stride.begin(), a.stride.end(), apart) &&
           std::none_of(b.stride.begin(), b.stride.end(), apart);
}

bool may_overlap_itself(const Tensor& tensor) {
    if (tensor.empty()) return false;
    std::array<std::pair<int64_t, int64_t>, kMaxRank> axes;
    for (int axis = 0; axis < kMaxRank; ++axis) {
        axes[axis] = {std::abs(tensor.stride[axis]), steps_along(tensor, axis)};
    }
    std::sort(axes.begin(), axes.end());
    int64_t covered = info(tensor.format).block_bytes;
    for (const auto& [stride, steps] : axes) {
        if (steps > 1 && stride < covered) return true;
        covered += (steps - 1) * stride;
    }
    return false;
}

std::string shape_text(const Tensor& tensor) {
    std::string joined = "(";
    for (int axis = kMaxRank - tensor.rank; axis < kMaxRank; ++axis) {
        joined += text(tensor.shape[axis], axis + 1 < kMaxRank ? ", " : ")");
    }
    return joined;
}

}  // namespace tilewise
