#include "torch.h"

namespace tilewise::python {

// to_dlpack is ten times quicker than a tensor's __dlpack__, and it takes one that requires a gradient. It
// touches no stream.
Torch::Torch(nb::handle module)
    : module_(nb::borrow(module)),
      tensor_type_(module.attr("Tensor")),
      to_dlpack_(nb::module_::import_("torch.utils.dlpack").attr("to_dlpack")),
      is_neg_(tensor_type_.attr("is_neg")),
      forward_ad_(nb::module_::import_("torch.autograd.forward_ad")) {}

const Torch* Torch::loaded() {
    static const Torch* torch = nullptr;  // never freed, since Python is gone by then
    if (torch != nullptr) return torch;
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (module && !module.is_none()) torch = new Torch(module);
    return torch;
}

// What Inductor's and Triton's launchers call, since torch.cuda.current_stream builds an object.
void* Torch::current_stream(int gpu) const {
    return PyLong_AsVoidPtr(module_.attr("_C").attr("_cuda_getCurrentRawStream")(gpu).ptr());
}

const char* Torch::why_not_read(nb::handle tensor) const {
    if (!tensor.type().is(tensor_type_)) {
        const nb::object dispatch = tensor.type().attr("__torch_dispatch__");
        const bool causal_bias = nb::hasattr(tensor, "seq_len_kv");
        if (causal_bias || !dispatch.is(tensor_type_.attr("__torch_dispatch__")))
            return "it is of a subclass whose memory does not hold its values";
    }
    if (nb::cast<bool>(is_neg_(tensor))) return "it is a negated view; call resolve_neg() first";
    if (nb::cast<int>(forward_ad_.attr(level_name_)) >= 0 &&
        !forward_ad_.attr("unpack_dual")(tensor).attr("tangent").is_none()) {
        return "it has a tangent, but tilewise is for inference and has no gradient";
    }
    return nullptr;
}

}  // namespace tilewise::python
