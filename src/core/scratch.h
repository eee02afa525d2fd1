// Scratch memory: a buffer that is kept between calls, and a way to cut it up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "core/arithmetic.h"

namespace tilewise {

constexpr int64_t kCacheLine = 64;

class ScratchBuffer {
public:
    // Growing loses the contents.
    std::byte* reserve(int64_t bytes) {
        if (bytes > capacity_) {
            // A cache grows a little at each step, and so do the buffers that follow it.
            const int64_t capacity = bytes + bytes / 8;
            *this = {};
            memory_.reset(static_cast<std::byte*>(::operator new(static_cast<size_t>(capacity), kAlignment)));
            capacity_ = capacity;
        }
        return memory_.get();
    }

    int64_t capacity() const { return capacity_; }

private:
    static constexpr std::align_val_t kAlignment{kCacheLine};
    struct Free {
        void operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }
    };

    std::unique_ptr<std::byte, Free> memory_;
    int64_t capacity_ = 0;
};

// Says when memory that was kept from a peak should be given back: once it has been over `kept_bytes`, and
// four times what was needed, for many uses in a row.
class Surplus {
public:
    explicit Surplus(int64_t kept_bytes) : kept_bytes_(kept_bytes) {}

    // After each use.
    bool has_lasted(int64_t held_bytes, int64_t needed_bytes) {
        constexpr int kMaxSparseUses = 64;
        const bool is_sparse = held_bytes > std::max(kept_bytes_, 4 * needed_bytes);
        sparse_uses_ = is_sparse ? sparse_uses_ % kMaxSparseUses + 1 : 0;
        return sparse_uses_ == kMaxSparseUses;
    }

private:
    int64_t kept_bytes_;
    int sparse_uses_ = 0;
};

// Hands out uninitialized arrays, each on its own cache lines. Without memory it only measures, so that the
// code that lays out a workspace also gives its size.
class Arena {
public:
    explicit Arena(std::byte* memory = nullptr) : memory_(memory) {}

    template <class T>
    T* take(int64_t count) {
        const int64_t start = used_;
        if (count > (kTooLarge - used_) / static_cast<int64_t>(sizeof(T))) throw std::bad_alloc();
        used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kCacheLine);
        return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + start);
    }

    int64_t used() const { return used_; }

private:
    static constexpr int64_t kTooLarge = int64_t{1} << 48;

    std::byte* memory_;
    int64_t used_ = 0;
};

// Calls lay_out(arena) once to measure, and again on enough of the buffer.
template <class LayOut>
void carve(ScratchBuffer& buffer, LayOut lay_out) {
    Arena measure;
    lay_out(measure);
    Arena arena(buffer.reserve(measure.used()));
    lay_out(arena);
}

}  // namespace tilewise
