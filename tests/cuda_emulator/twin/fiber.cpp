#include "cuda_emulator/twin/fiber.h"

#include <sys/mman.h>

// Boost's public fibers can tell AddressSanitizer of a switch only when built on swapcontext, a system call.
#include <boost/context/detail/fcontext.hpp>
#include <new>

#ifdef TILEWISE_UNDER_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace tilewise::cuda::emulator {
namespace {

namespace context = boost::context::detail;

constexpr size_t kStackBytes = 512 << 10;
constexpr size_t kGuardBytes = 64 << 10;

Fiber* target = nullptr;

const void* map_stack() {
    void* pages = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, kGuardBytes, PROT_NONE) != 0) throw std::bad_alloc();
    return static_cast<std::byte*>(pages) + kGuardBytes;
}

}  // namespace

struct FiberEntry {
    static context::transfer_t arrive(context::transfer_t from) {
        Fiber& left = *static_cast<Fiber*>(from.data);
        left.context_ = from.fctx;
#ifdef TILEWISE_UNDER_ASAN
        __sanitizer_finish_switch_fiber(target->fake_stack_, &left.stack_, &left.stack_bytes_);
#endif
        return {};
    }
    static void begin(context::transfer_t from) {
        arrive(from);
        target->is_new_ = false;
        target->entry_();
    }
};

void Fiber::start(void (*entry)(), int index) {
    if (stack_ == nullptr) stack_ = map_stack();
    stack_bytes_ = kStackBytes;
    entry_ = entry;
    is_new_ = true;
#ifdef TILEWISE_UNDER_ASAN
    __asan_unpoison_memory_region(stack_, kStackBytes);  // Abandoned frames leave their red zones.
#endif
    const size_t used = kStackBytes - static_cast<size_t>(index % 32) * 17 * 64;
    context_ = context::make_fcontext(static_cast<std::byte*>(const_cast<void*>(stack_)) + used, used,
                                      FiberEntry::begin);
}

void Fiber::switch_to(Fiber& next) {
    target = &next;
#ifdef TILEWISE_UNDER_ASAN
    __sanitizer_start_switch_fiber(&fake_stack_, next.stack_, next.stack_bytes_);
#endif
    // ontop_fcontext ends in a return, so the CPU goes on predicting returns, which jump_fcontext upsets.
    if (next.is_new_) {
        context::jump_fcontext(next.context_, this);
    } else {
        context::ontop_fcontext(next.context_, this, FiberEntry::arrive);
    }
}

}  // namespace tilewise::cuda::emulator
