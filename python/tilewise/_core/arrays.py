"""What differs between NumPy arrays and PyTorch tensors."""

import sys
from typing import Any, Protocol, TypeVar

import numpy as np


class Array(Protocol):
    """A NumPy array or a PyTorch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=Array)


def is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_on_gpu(array: object) -> bool:
    return getattr(array, "is_cuda", False)


def shape_of(name: str, array: Any, axes: tuple[str, ...] | None = None) -> tuple[int, ...]:
    """Also checks that it is an array, and has as many axes as are named."""
    if not (isinstance(array, np.ndarray) or is_tensor(array)):
        raise TypeError(f"{name}: must be a NumPy array or a PyTorch tensor, not {type(array).__name__}")
    shape: tuple[int, ...] = array.shape
    if axes is not None and len(shape) != len(axes):
        raise ValueError(f"{name}: its shape is {tuple(shape)} but must be ({', '.join(axes)})")
    return shape


def is_fp8(array: object) -> bool:
    dtype = getattr(array, "dtype", None)
    return getattr(dtype, "itemsize", None) == 1 and "float8" in str(dtype)


def dtype_for(like: Array, name: str) -> Any:
    return np.dtype(name) if isinstance(like, np.ndarray) else getattr(sys.modules["torch"], name)


def result_dtype(q: Array) -> Any:
    return dtype_for(q, "bfloat16") if is_fp8(q) else q.dtype


def empty(like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype)
    return like.new_empty(shape, dtype=dtype)


def empty_result(q: Any, value_size: int) -> Any:
    """Contiguous, and shaped as q but for its last axis."""
    shape = q.shape
    same_size = shape[-1] == value_size
    if isinstance(q, np.ndarray) or not same_size or q.itemsize == 1 or not q.is_contiguous():
        return empty(q, shape if same_size else (*shape[:-1], value_size), result_dtype(q))
    return sys.modules["torch"].empty_like(q)  # in half the time


def empty_lse(q: Array) -> Any:
    """(batch, heads, queries), or (heads, total queries) if q is packed."""
    *batch, queries, heads, _ = q.shape
    return empty(q, (*batch, heads, queries), dtype_for(q, "float32"))


def cast(array: Any, name: str) -> Any:
    dtype = dtype_for(array, name)
    return array.astype(dtype) if isinstance(array, np.ndarray) else array.to(dtype)


def broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    return np.broadcast_to(array, shape) if isinstance(array, np.ndarray) else array.expand(shape)


def fill(array: Any, value: float) -> None:
    """Assigning a number to a tensor on a GPU may copy it from the host."""
    if isinstance(array, np.ndarray):
        array.fill(value)
    else:
        array.fill_(value)


def without_gradient(result: Any, *inputs: object) -> Any:
    """Makes a backward pass through `result` an error, where it would silently stop."""
    for array in inputs:
        if array is not None and getattr(array, "requires_grad", False) and is_tensor(result):
            from tilewise._core.autograd import RefuseBackward

            return RefuseBackward.apply([result], array)
    return result
