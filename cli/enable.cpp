// `tilewise enable` and `disable`. The drop-in is a copy of the plugin, and not a link to it, since a
// service's user may not be able to read this installation.

#include <unistd.h>

#include <iostream>

#include "commands.h"
#include "core/error.h"
#include "hosts.h"
#include "inspection.h"
#include "launcher/launch.h"

namespace tilewise::cli {
namespace {

[[noreturn]] void fail_to(const char* verb, const std::filesystem::path& file, const std::error_code& error) {
    throw std::runtime_error(text("cannot ", verb, " ", file.string(), ": ", error.message(),
                                  error == std::errc::permission_denied ? "; try again with sudo" : ""));
}

}  // namespace

int enable(const std::string& name) {
    namespace fs = std::filesystem;
    const HostVerdict verdict = inspect_host(require_program("program", name));
    if (verdict.kind == HostVerdict::Kind::wrapper)
        throw std::runtime_error(
            text("cannot enable ", name, ": ", verdict.detail, "; name the program that it starts"));
    if (verdict.kind == HostVerdict::Kind::declined)
        throw std::runtime_error(text("cannot enable ", name, ": ", verdict.detail));
    if (verdict.variant_folder.empty()) {
        throw std::runtime_error(
            text("cannot enable ", name,
                 ": its CPU back end is linked in, so it would not load a drop-in. Use `tilewise run`, "
                 "or the variables that `tilewise env` prints"));
    }

    // Renamed into place, so that a host that is running, or starting, never sees half a file.
    const fs::path drop_in = verdict.variant_folder / LAUNCH_DROP_IN_FILE;
    const fs::path draft = verdict.variant_folder / text(".tilewise-draft-", getpid());
    std::error_code error;
    if (fs::copy_file(plugin_library(), draft, error))
        fs::permissions(draft, static_cast<fs::perms>(0755), error);
    if (!error) fs::rename(draft, drop_in, error);
    if (error) {
        std::error_code ignored;
        if (error != std::errc::file_exists) fs::remove(draft, ignored);
        fail_to("write", drop_in, error);
    }
    std::cout << "Added " << drop_in.string()
              << "\nEach model that is loaded from now on logs what tilewise took. "
              << "Enable it again after upgrading either program.\n";
    return 0;
}

int disable(const std::string& name) {
    namespace fs = std::filesystem;
    const fs::path program = require_program("program", name);
    // Without starting it where that will do, since a drop-in may be the very reason that it does not start.
    fs::path folder =
        ollama_kind(program) != Ollama::no ? ollama_folder(program) : fs::canonical(program).parent_path();
    std::error_code error;
    if (!fs::exists(folder / LAUNCH_DROP_IN_FILE, error)) {
        const HostVerdict verdict = inspect_host(program);
        if (verdict.kind == HostVerdict::Kind::wrapper)
            throw std::runtime_error(
                text("cannot disable ", name, ": ", verdict.detail, "; name the program that it starts"));
        folder = verdict.variant_folder;
    }
    const fs::path drop_in = folder / LAUNCH_DROP_IN_FILE;
    error.clear();
    const bool removed = !folder.empty() && fs::remove(drop_in, error);
    if (error) fail_to("remove", drop_in, error);
    std::cout << (removed ? text("Removed ", drop_in.string()) : text(name, " has no drop-in")) << '\n';
    return 0;
}

}  // namespace tilewise::cli
