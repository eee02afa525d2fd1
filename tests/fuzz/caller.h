// A careless but honest caller. Any field of its descriptions may be wrong, but a tensor has all the memory
// that its shape and strides claim, and not a byte more. An input of zeros gives a small call that is right.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>
#include <tilewise/tilewise.h>

#include <bit>
#include <deque>
#include <functional>

#include "guarded_memory.h"

namespace tilewise::fuzz {

using Shape = std::vector<int64_t>;

class Caller {
public:
    Caller(const uint8_t* data, size_t size) : input_(data, size) {}

    bool either() { return input_.ConsumeBool(); }
    bool sometimes() { return between(0, 3) == 3; }
    bool rarely() { return between(0, 255) == 255; }
    int64_t between(int64_t minimum, int64_t maximum) {
        return input_.ConsumeIntegralInRange(minimum, maximum);
    }

    template <class T>
    T one_of(std::initializer_list<T> choices) {
        return choices.begin()[between(0, std::ssize(choices) - 1)];
    }

    // These rarely give a value that is extreme, or off by one.
    int64_t number(int64_t right);
    int64_t length(int64_t maximum) { return number(between(1, maximum + 1) % (maximum + 1)); }
    float real(float right) {
        return rarely() ? std::bit_cast<float>(input_.ConsumeIntegral<uint32_t>()) : right;
    }

    const tilewise_tensor* input(int32_t type, const Shape& shape) { return tensor(type, shape, false); }
    const tilewise_tensor* output(int32_t type, const Shape& shape) { return tensor(type, shape, true); }

    // Entry i, counted along the rows, is value(i).
    const tilewise_tensor* indices(const Shape& shape, const std::function<int64_t(int64_t)>& value);

    // A copy in memory of the size that it states, which may be that of another release.
    template <class Description>
    const Description* sized(Description description) {
        return static_cast<const Description*>(sized_bytes(&description, sizeof description));
    }

    // False if a tensor is too large to have its memory. Such a call may only be checked.
    bool has_all_memory() const { return has_all_memory_; }

    // Makes the call, and aborts if its status is no proper one or it wrote what it must not.
    tilewise_status call(const std::function<tilewise_status()>& function);

private:
    struct Block {
        std::span<std::byte> bytes;
        bool is_output;
    };

    const tilewise_tensor* tensor(int32_t type, const Shape& shape, bool is_output);
    tilewise_tensor lay_out(int32_t type, const Shape& shape, bool is_output);
    void vary_strides(tilewise_tensor& tensor);
    std::byte* memory_for(int32_t type, size_t bytes, bool is_output);
    void fill(std::span<std::byte> bytes, int32_t type);
    const void* sized_bytes(const void* description, size_t size);

    FuzzedDataProvider input_;
    GuardedMemory memory_;
    std::vector<Block> blocks_;
    std::deque<std::vector<std::byte>> descriptions_;
    bool has_all_memory_ = true;
};

// How many values it claims to have.
double values_in(const tilewise_tensor* tensor);

}  // namespace tilewise::fuzz
