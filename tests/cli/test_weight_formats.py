"""The C library reads each weight format as llama.cpp's own Python package does."""

import ctypes

import gguf
import numpy as np
import pytest
from formats import NUMBERS, QUANTIZED_WEIGHTS

SIZE = 512


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 4),
        ("strides", ctypes.c_int64 * 4),
        ("buffer", ctypes.c_void_p),
    )


def multiply(library, weights, name, x):
    out = np.empty((len(x), len(weights)), np.float32)
    views = [
        Tensor(ctypes.sizeof(Tensor), array.ctypes.data, NUMBERS[kind], 2, (len(array), columns))
        for array, kind, columns in [(weights, name, SIZE), (x, "F32", SIZE), (out, "F32", len(weights))]
    ]
    for view in views:
        assert library.tilewise_tensor_set_dense_strides(ctypes.byref(view)) == 0
    desc = (ctypes.c_size_t * 5)(5 * ctypes.sizeof(ctypes.c_size_t), *map(ctypes.addressof, views))
    context = ctypes.c_void_p()
    assert library.tilewise_context_create(ctypes.byref(context)) == 0
    status = library.tilewise_matmul(context, desc)
    library.tilewise_context_destroy(context)
    assert status == 0
    return out


@pytest.mark.parametrize("name", QUANTIZED_WEIGHTS)
def test_the_identity_gives_back_the_weights(build, name):
    kind = gguf.GGMLQuantizationType[name]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    weights = np.random.default_rng(0).integers(256, size=(200, SIZE // values * size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(weights, kind)
    finite = np.isfinite(expected).all(1)
    assert finite.sum() > 50
    library = ctypes.CDLL(str(build / "lib/libtilewise.so"))
    found = multiply(library, weights[finite], name, 127 * np.eye(SIZE, dtype=np.float32) / 128).T
    blocks = expected[finite].reshape(-1, 32) * (127 / 128)
    assert (
        np.abs(found.reshape(-1, 32) - blocks) <= 1e-5 * np.abs(blocks).max(1, keepdims=True) + 1e-36
    ).all()
