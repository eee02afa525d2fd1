"""Lengths, offsets and positions, computed where the call runs.

On the host they are NumPy arrays. On a GPU they are tensors that the host must never read: that would wait,
and a CUDA graph would replay the old values. The kernels check them instead.
"""

import sys
from typing import Any

import numpy as np

from tilewise._core.arrays import is_on_gpu, is_tensor, shape_of

Indices = Any


def read_indices(name: str, array: Any, q: Any, count: int | None = None) -> Indices:
    """A vector of integers on q's device, to compute with."""
    (length,) = shape_of(name, array, ("entries",))
    if count is not None and length != count:
        raise ValueError(f"{name}: it has {length} entries, but must have {count}")
    if is_on_gpu(q) or is_on_gpu(array):
        found, wanted = (str(getattr(each, "device", "cpu")) for each in (array, q))
        if found != wanted:
            raise ValueError(f"{name}: it is on {found}, but the query is on {wanted}")
        torch = sys.modules["torch"]
        if array.dtype in (torch.int32, torch.int64):
            return array.contiguous()
    else:
        integers = array
        if is_tensor(array):
            if not array.is_cpu:
                raise ValueError(f"{name}: it is on {array.device}, but must be on the CPU or a CUDA device")
            integers = None if array.is_floating_point() else array.numpy()
        if integers is not None and integers.dtype in (np.int32, np.int64):
            return np.array(integers, np.int64)
    raise TypeError(f"{name}: its type must be int32 or int64, not {array.dtype}")


def count_sequences(cu_seqlens_q: Any) -> int:
    (entries,) = shape_of("cu_seqlens_q", cu_seqlens_q, ("batch + 1",))
    if entries == 0:
        raise ValueError("cu_seqlens_q: it must have at least one entry")
    return entries - 1


def count_slots(cache: Any, page_table: Any) -> Any:
    """How many keys one sequence has room for."""
    return cache.shape[1] * (1 if page_table is None else page_table.shape[1])


def require_not_negative(name: str, indices: Indices) -> None:
    if not is_on_gpu(indices) and indices.min(initial=0) < 0:
        raise ValueError(f"{name}: an entry is {indices.min()}, but must not be negative")


def repeated(like: Any, count: int, value: int) -> Indices:
    if is_on_gpu(like):
        return like.new_full((count,), value, dtype=sys.modules["torch"].int64)
    return np.full(count, value)


def arange(like: Any, count: int) -> Indices:
    return sys.modules["torch"].arange(count, device=like.device) if is_on_gpu(like) else np.arange(count)


def lengths_of(offsets: Indices) -> Indices:
    return offsets[1:] - offsets[:-1]


def owners_of(offsets: Indices, tokens: Indices) -> Indices:
    """Each token's sequence. It is one of the batch, whatever the offsets hold."""
    library = sys.modules["torch"] if is_on_gpu(offsets) else np
    return library.searchsorted(offsets[1:-1], tokens, side="right")
