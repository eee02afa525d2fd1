#include "arrays.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "torch.h"

namespace tilewise::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr int kMostAxes = 4;

struct TypeNames {
    tilewise_type type;
    std::string_view numpy;  // bfloat16 and float8 come from the package ml_dtypes
    Code code;
    int bits;
};

constexpr std::array kTypes{
    TypeNames{TILEWISE_F32, "float32", Code::Float, 32},
    TypeNames{TILEWISE_F16, "float16", Code::Float, 16},
    TypeNames{TILEWISE_BF16, "bfloat16", Code::Bfloat, 16},
    TypeNames{TILEWISE_F8_E4M3, "float8_e4m3fn", Code::Float8_E4M3FN, 8},
    TypeNames{TILEWISE_I32, "int32", Code::Int, 32},
    TypeNames{TILEWISE_I64, "int64", Code::Int, 64},
    TypeNames{TILEWISE_I64, "longlong", Code::Int, 64},
    TypeNames{TILEWISE_BOOL, "bool", Code::Bool, 8},
    TypeNames{TILEWISE_BOOL, "bool_", Code::Bool, 8},
};

[[noreturn]] void refuse(nb::exception_type kind, const char* name, const std::string& reason) {
    throw nb::builtin_exception(kind, (name + (": " + reason)).c_str());
}

std::string attribute_text(nb::handle array, const char* attribute) {
    const nb::object value = array.attr(attribute);
    return nb::str(nb::handle(value)).c_str();
}

template <class Matches>
tilewise_type find_type(const char* name, nb::handle array, Matches matches) {
    const auto* found = std::find_if(kTypes.begin(), kTypes.end(), matches);
    if (found != kTypes.end()) return found->type;
    refuse(
        nb::exception_type::type_error, name,
        "its type is " + attribute_text(array, "dtype") +
            ", but values must be float32, float16, bfloat16 or float8_e4m3fn, and indices int32 or int64");
}

// A single number counts as a vector of one.
template <class Length, class Stride>
void set_axes(const char* name, tilewise_tensor& tensor, int rank, const Length* shape, const Stride* strides,
              int64_t stride_unit) {
    if (rank > kMostAxes) refuse(nb::exception_type::value_error, name, "it has more than four axes");
    tensor.rank = std::max(rank, 1);
    tensor.shape[0] = 1;
    for (int axis = 0; axis < rank; ++axis) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = strides[axis] * stride_unit;
    }
}

bool is_numpy(nb::handle array) {
    static const nb::handle type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
    return nb::isinstance(array, type);
}

}  // namespace

// The buffer protocol rather than DLPack, which NumPy refuses for bfloat16 and for unaligned strides.
void Arrays::view_numpy(const char* name, nb::handle array, Access access, Held& held) {
    const nb::object dtype = array.attr("dtype");
    const nb::str type_name(dtype.attr("type").attr("__name__"));
    const bool native_order = nb::cast<bool>(dtype.attr("isnative"));
    held.tensor.type = find_type(name, array, [&](const TypeNames& names) {
        return native_order && names.numpy == type_name.c_str();
    });
    Py_buffer& buffer = held.buffer;
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
    if (access == Access::write && buffer.readonly != 0)
        refuse(nb::exception_type::value_error, name, "it is read-only");
    held.tensor.data = buffer.buf;
    set_axes(name, held.tensor, buffer.ndim, buffer.shape, buffer.strides, 1);
}

void Arrays::view_torch(const char* name, nb::handle array, Held& held) {
    nb::ndarray<nb::ro>& capsule = held.capsule;
    if (!nb::cast<bool>(array.attr("is_cpu"))) {
        refuse(nb::exception_type::value_error, name,
               "it is on " + attribute_text(array, "device") + ", but must be on the CPU");
    }
    const Torch& torch = *Torch::loaded();
    const char* obstacle = std::exchange(seen_tensor_, true) ? nullptr : torch.why_not_compute();
    if (obstacle == nullptr) obstacle = torch.why_not_read(array);
    if (obstacle != nullptr) refuse(nb::exception_type::type_error, name, obstacle);
    try {
        capsule = nb::cast<nb::ndarray<nb::ro>>(torch.to_dlpack(array), false);
    } catch (const std::exception&) {
        refuse(nb::exception_type::type_error, name, "it is not a plain strided tensor");
    }
    const nb::dlpack::dtype dtype = capsule.dtype();
    held.tensor.type = find_type(name, array, [&](const TypeNames& names) {
        return Code{dtype.code} == names.code && dtype.bits == names.bits;
    });
    held.tensor.data = const_cast<void*>(capsule.data());
    set_axes(name, held.tensor, static_cast<int>(capsule.ndim()), capsule.shape_ptr(), capsule.stride_ptr(),
             dtype.bits / 8);
}

tilewise_tensor* Arrays::view(const char* name, nb::handle array, Access access) {
    if (array.is_none()) return nullptr;
    Held& held = held_.emplace_back();
    if (const Torch* torch = Torch::loaded(); torch != nullptr && torch->is_tensor(array)) {
        view_torch(name, array, held);
    } else if (is_numpy(array)) {
        view_numpy(name, array, access, held);
    } else {
        refuse(nb::exception_type::type_error, name,
               std::string("must be a NumPy array or a PyTorch tensor, not ") + nb::inst_name(array).c_str());
    }
    return &held.tensor;
}

tilewise_tensor* Arrays::tokens(const char* name, nb::handle array, Access access) {
    tilewise_tensor* tensor = view(name, array, access);
    if (tensor != nullptr && tensor->rank == kMostAxes - 1) add_batch_axis(*tensor);
    return tensor;
}

void add_batch_axis(tilewise_tensor& tensor) {
    std::copy_backward(tensor.shape, tensor.shape + tensor.rank, tensor.shape + tensor.rank + 1);
    std::copy_backward(tensor.strides, tensor.strides + tensor.rank, tensor.strides + tensor.rank + 1);
    tensor.shape[0] = 1;
    ++tensor.rank;
}

}  // namespace tilewise::python
