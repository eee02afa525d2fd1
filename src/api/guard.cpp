#include "api/guard.h"

#include <cstdio>

namespace tilewise {
namespace {

// Fixed, so that running out of memory can be reported.
thread_local std::array<char, 512> last_error{};

tilewise_status fail(tilewise_status status, const char* message) {
    std::snprintf(last_error.data(), last_error.size(), "%s", message);
    return status;
}

}  // namespace

tilewise_status report_exception() noexcept {
    try {
        throw;
    } catch (const InvalidArgument& error) {
        return fail(TILEWISE_INVALID_ARGUMENT, error.what());
    } catch (const Unsupported& error) {
        return fail(TILEWISE_UNSUPPORTED, error.what());
    } catch (const DeviceOutOfMemory& error) {
        return fail(TILEWISE_OUT_OF_MEMORY, error.what());
    } catch (const DeviceLost& error) {
        return fail(TILEWISE_GPU_LOST, error.what());
    } catch (const std::bad_alloc&) {
        return fail(TILEWISE_OUT_OF_MEMORY, "out of memory");
    } catch (const std::exception& error) {
        return fail(TILEWISE_INTERNAL_ERROR, error.what());
    } catch (...) {
        return fail(TILEWISE_INTERNAL_ERROR, "an unknown exception");
    }
}

}  // namespace tilewise

const char* tilewise_last_error() { return tilewise::last_error.data(); }
