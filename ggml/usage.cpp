#include "usage.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "launch.h"
#include "schedule/settings.h"

namespace tilewise::ggml {
namespace {

namespace fs = std::filesystem;

std::atomic<bool> claimed{false};
std::atomic<bool> computed{false};

// The path is a descriptor of the first process, which may have closed it and opened something else.
std::optional<fs::path> use_mark() {
    const char* path = std::getenv(LAUNCH_USE_MARK_VARIABLE);
    std::error_code ignored;
    if (path == nullptr ||
        !fs::read_symlink(path, ignored).string().starts_with("/memfd:" LAUNCH_USE_MARK_NAME)) {
        return std::nullopt;
    }
    return path;
}

bool used_anywhere() {
    const std::optional<fs::path> mark = use_mark();
    std::error_code ignored;
    return computed || (mark && fs::file_size(*mark, ignored) == 1);
}

}  // namespace

void note_claimed() { claimed.store(true, std::memory_order_relaxed); }

void note_computed() {
    if (computed.exchange(true)) return;
    std::error_code ignored;
    if (const std::optional<fs::path> mark = use_mark()) fs::resize_file(*mark, 1, ignored);
}

bool has_computed() { return computed; }

void say_at_exit_if_unused() {
    static const pid_t process = getpid();
    std::atexit([] {
        if (getpid() != process || used_anywhere()) return;
        print_message(
            claimed
                ? "the plugin was never used. If the program did process text, it left flash attention on "
                  "auto, which llama.cpp turns off beside a plugin: turn it on"
                : "the plugin was never used: the program ran no flash attention and no weight product that "
                  "it could take");
    });
}

}  // namespace tilewise::ggml
