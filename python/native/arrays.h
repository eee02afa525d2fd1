// Views of NumPy arrays and PyTorch tensors as the C API's tensors.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <tilewise/tilewise.h>

#include <deque>

namespace tilewise::python {

namespace nb = nanobind;

enum class Access { read, write };

// Keeps one call's arrays alive and in place. Every function gives null for None, and throws an error that
// starts with the C API's name for the argument.
class Arrays {
public:
    tilewise_tensor* view(const char* name, nb::handle array, Access access = Access::read);

    // Gives packed tokens, (total, heads, size), the batch axis that the C API wants.
    tilewise_tensor* tokens(const char* name, nb::handle array, Access access = Access::read);

private:
    struct Held {
        Held() = default;
        Held(const Held&) = delete;
        Held& operator=(const Held&) = delete;
        ~Held() { PyBuffer_Release(&buffer); }

        tilewise_tensor tensor{.struct_size = sizeof tensor};
        Py_buffer buffer{};
        nb::ndarray<nb::ro> capsule;
    };

    static void view_numpy(const char* name, nb::handle array, Access access, Held& held);
    void view_torch(const char* name, nb::handle array, Held& held);

    std::deque<Held> held_;
    bool seen_tensor_ = false;
};

void add_batch_axis(tilewise_tensor& tensor);

}  // namespace tilewise::python
