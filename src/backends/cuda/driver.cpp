#include "backends/cuda/driver.h"

#include <dlfcn.h>

#include "core/error.h"

namespace tilewise::cuda {
namespace {

#define TILEWISE_QUOTE(name) #name

// A driver runs what any toolkit of its own major version has compiled, or of an earlier one.
void require_version(int version) {
    constexpr int kMajor = CUDA_VERSION / 1000;
    if (version / 1000 >= kMajor) return;
    throw Unsupported(text("the NVIDIA driver is too old: it serves CUDA ", version / 1000, ".",
                           version % 1000 / 10, ", and this build needs CUDA ", kMajor));
}

// The library is never unloaded.
Driver load_driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Unsupported("there is no NVIDIA driver (libcuda.so.1)");
    Driver driver;
    const auto find = [&]<class Function>(Function*& function, const char* name) {
        function = reinterpret_cast<Function*>(dlsym(library, name));
        if (function == nullptr) throw Unsupported(text("the NVIDIA driver is too old: it lacks ", name));
    };
    decltype(&::cuDriverGetVersion) get_version = nullptr;
    find(get_version, "cuDriverGetVersion");
    // A stub library fails here, and cuInit then says why.
    if (int version = 0; get_version(&version) == CUDA_SUCCESS) require_version(version);
#define TILEWISE_FIND(name) find(driver.name, TILEWISE_QUOTE(name));
    TILEWISE_CUDA_FUNCTIONS(TILEWISE_FIND)
    return driver;
}

}  // namespace

const Driver& Driver::get() {
    static const Driver driver = load_driver();
    return driver;
}

}  // namespace tilewise::cuda
