// Replaces operator new to count it, and to make it fail. Sanitizers bring their own forms, so each that
// `delete` frees is here.
#include "support/allocations.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

std::atomic<int64_t> count{0};
std::atomic<int64_t> first_to_fail{INT64_MAX};

void* allocate(size_t size, size_t alignment = alignof(std::max_align_t)) noexcept {
    if (count.fetch_add(1, std::memory_order_relaxed) >= first_to_fail) return nullptr;
    void* memory = nullptr;
    const int error = posix_memalign(&memory, std::max(alignment, sizeof(void*)), std::max<size_t>(size, 1));
    return error == 0 ? memory : nullptr;
}

void* or_throw(void* memory) {
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
}

}  // namespace

int64_t tilewise::test::allocations() { return count; }
void tilewise::test::fail_allocations_from(int64_t number) { first_to_fail = number; }

void* operator new(size_t size) { return or_throw(allocate(size)); }
void* operator new(size_t size, const std::nothrow_t&) noexcept { return allocate(size); }
void* operator new(size_t size, std::align_val_t alignment) {
    return or_throw(allocate(size, static_cast<size_t>(alignment)));
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { std::free(memory); }
