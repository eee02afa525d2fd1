#include "launcher/usage.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "common/executor.h"
#include "common/tally.h"
#include "launcher/launch.h"

namespace tilewise::ggml {
namespace {

// The path is a descriptor of the first process, which may have closed it and opened something else.
bool is_use_mark(const char* path) {
    std::error_code ignored;
    return path != nullptr &&
           std::filesystem::read_symlink(path, ignored).string().starts_with("/memfd:" LAUNCH_USE_MARK_NAME);
}

}  // namespace

void say_at_exit_if_unused() {
    const char* mark = std::getenv(LAUNCH_USE_MARK_VARIABLE);
    if (!is_use_mark(mark)) return;
    // A child, as of llama-server's router, is there to do the work, and speaks for itself.
    if (!std::string_view(mark).starts_with(text("/proc/", getpid(), "/"))) {
        std::error_code ignored;
        return std::filesystem::resize_file(mark, 1, ignored);
    }
    static const pid_t process = getpid();
    std::atexit([] {
        const char* path = std::getenv(LAUNCH_USE_MARK_VARIABLE);
        std::error_code ignored;
        if (getpid() != process || computed_nodes() > 0 || has_logged_a_tally() ||
            (is_use_mark(path) && std::filesystem::file_size(path, ignored) == 1))
            return;
        settings().log(LogLevel::warning,
                       "the plugin was never used: the program ran no model on ggml's CPU device");
    });
}

}  // namespace tilewise::ggml
