// PyTorch, which is looked at only once the caller has imported it. Reading a tensor's memory goes around
// PyTorch's dispatcher, so whatever relies on that must be refused.
#pragma once

#include <nanobind/nanobind.h>

namespace tilewise::python {

namespace nb = nanobind;

class Torch {
public:
    // Null until it is imported.
    static const Torch* loaded();

    bool is_tensor(nb::handle array) const { return nb::isinstance(array, tensor_type_); }
    nb::object to_dlpack(nb::handle tensor) const { return to_dlpack_(tensor); }

    // A CUstream.
    void* current_stream(int gpu) const;
    // A context manager that makes the GPU current.
    nb::object device_guard(int gpu) const { return module_.attr("cuda").attr("device")(gpu); }

    // The reason, or null.
    const char* why_not_read(nb::handle tensor) const;

private:
    explicit Torch(nb::handle module);

    nb::object module_;
    nb::object tensor_type_;
    nb::object to_dlpack_;
    nb::object is_neg_;
    nb::object forward_ad_;
    nb::str level_name_{"_current_level"};
};

}  // namespace tilewise::python
