#include "backends/cuda/staging.h"

#include <utility>

#include "core/arithmetic.h"

namespace tilewise::cuda {
namespace {

constexpr int64_t kMinPairBytes = int64_t{1} << 20;
constexpr int64_t kAlignment = 64;

}  // namespace

Place Staging::take(int64_t bytes) {
    bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
    // Each pair ends in a gap, so that no copy can grow from one into the next.
    if (pairs_in_use_ == 0 || used_of_last_ + bytes + kAlignment > pairs_[pairs_in_use_ - 1].size) {
        if (pairs_in_use_ == pairs_.size()) pairs_.emplace_back();
        Pair& pair = pairs_[pairs_in_use_];
        if (pair.size < bytes + kAlignment) {
            const int64_t size = std::max(bytes + bytes / 4, kMinPairBytes) + kAlignment;
            pair = {};
            pair = {pinned_memory(size), device_memory(size), size};
        }
        ++pairs_in_use_;
        used_of_last_ = 0;
    }
    const Pair& pair = pairs_[pairs_in_use_ - 1];
    taken_ += bytes;
    return Place{pair.host.get(), pair.device.get()} + std::exchange(used_of_last_, used_of_last_ + bytes);
}

void Staging::clear() {
    pairs_in_use_ = 0;
    max_taken_ = std::max(max_taken_, std::exchange(taken_, 0));
}

void Staging::trim() {
    int64_t held = 0;
    for (const Pair& pair : pairs_) held += pair.size;
    if (surplus_.has_lasted(held, std::exchange(max_taken_, 0))) pairs_.clear();
}

void Copies::add(Place place, int64_t bytes) {
    if (bytes == 0) return;
    bytes_ += bytes;
    if (!copies_.empty() && copies_.back().may_grow) {
        Copy& last = copies_.back();
        // A gap this small holds no other place.
        const CUdeviceptr gap = address_of(place.host) - address_of(last.place.host) - last.bytes;
        if (gap < kAlignment) {
            last.bytes += static_cast<int64_t>(gap) + bytes;
            return;
        }
    }
    copies_.push_back({place, bytes, true});
}

void Copies::add_alone(Place place, int64_t bytes) {
    if (bytes > 0) copies_.push_back({place, bytes, false});
    bytes_ += bytes;
}

template <class Start>
int64_t Copies::start_all(Start start) {
    for (const Copy& copy : copies_)
        Gpu::check(start(copy.place.host, address_of(copy.place.device), copy.bytes), "copying");
    copies_.clear();
    return std::exchange(bytes_, 0);
}

int64_t Copies::upload(CUstream stream) {
    return start_all([&](std::byte* host, CUdeviceptr device, int64_t bytes) {
        return Driver::get().cuMemcpyHtoDAsync(device, host, bytes, stream);
    });
}

int64_t Copies::download(CUstream stream) {
    return start_all([&](std::byte* host, CUdeviceptr device, int64_t bytes) {
        return Driver::get().cuMemcpyDtoHAsync(host, device, bytes, stream);
    });
}

}  // namespace tilewise::cuda
