// A stack, and the place where its code stopped.
#pragma once

#include <cstddef>

namespace tilewise::cuda::emulator {

// The stack is never freed. One that has not been started stands for the stack of whoever switches from it.
class Fiber {
public:
    // Forgets what it was doing. `entry` must not return. `index` staggers the stacks over the cache's sets.
    void start(void (*entry)(), int index);

    // Called on this fiber. Returns when another switches back.
    void switch_to(Fiber& next);

private:
    friend struct FiberEntry;

    void* context_ = nullptr;
    bool is_new_ = false;
    void (*entry_)() = nullptr;
    const void* stack_ = nullptr;
    size_t stack_bytes_ = 0;
    void* fake_stack_ = nullptr;
};

}  // namespace tilewise::cuda::emulator
