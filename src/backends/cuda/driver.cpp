#include "backends/cuda/driver.h"

#include <dlfcn.h>

#include "core/error.h"

namespace tilewise::cuda {
namespace {

#define TILEWISE_QUOTE(name) #name

// The library is never unloaded.
Driver load_driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Unsupported("there is no NVIDIA driver (libcuda.so.1)");
    Driver driver;
    const auto find = [&]<class Function>(Function*& function, const char* name) {
        function = reinterpret_cast<Function*>(dlsym(library, name));
        if (function == nullptr) throw Unsupported(text("the NVIDIA driver is too old: it lacks ", name));
    };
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
