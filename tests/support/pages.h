// Memory that faults when it is touched, to show that something is never read.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace tilewise::test {

// Starts with every page forbidden.
class Pages {
public:
    static int64_t size() { return sysconf(_SC_PAGESIZE); }

    explicit Pages(int64_t count)
        : bytes_(count * size()),
          start_(mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
        if (start_ == MAP_FAILED) throw std::bad_alloc();
    }
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages() { munmap(start_, bytes_); }

    std::byte* page(int64_t index) const { return static_cast<std::byte*>(start_) + index * size(); }
    void allow(int64_t first, int64_t count = 1) const { protect(first, count, PROT_READ | PROT_WRITE); }
    void forbid(int64_t first, int64_t count = 1) const { protect(first, count, PROT_NONE); }

private:
    void protect(int64_t first, int64_t count, int access) const {
        if (mprotect(page(first), count * size(), access) != 0) throw std::runtime_error("mprotect failed");
    }

    int64_t bytes_;
    void* start_;
};

}  // namespace tilewise::test
