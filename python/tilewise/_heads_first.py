"""Attention over (batch, heads, tokens, size), as PyTorch lays it out."""

import sys
from typing import Any

import numpy as np

from tilewise import _native
from tilewise._arguments import raise_renamed
from tilewise._arrays import empty_result, is_on_gpu, without_gradient
from tilewise._indices import repeated

_NAMES = {"q": "query", "k": "key", "v": "value", "mask": "attn_mask"}

_TOP_LEFT = np.zeros(1, np.int32)


def _first_positions(query: Any, key: Any) -> Any:
    """PyTorch's causal triangle starts at the first key."""
    if not is_on_gpu(query):
        return _TOP_LEFT
    return None if query.shape[2] == key.shape[2] else repeated(query, 1, 0)


def empty_output(query: Any, value: Any, tokens_first: bool) -> Any:
    if tokens_first:
        return empty_result(query.swapaxes(1, 2), value.shape[3]).swapaxes(1, 2)
    return empty_result(query, value.shape[3])


def compute(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    sinks: Any,
    scale: float,
    softcap: float,
    causal: bool,
    tokens_first: bool,
) -> Any:
    """`tokens_first` is the result's order in memory."""
    out = empty_output(query, value, tokens_first)
    try:
        _native.attention(
            query,
            key,
            value,
            out,
            None,
            scale,
            softcap,
            causal,
            mask=mask,
            sinks=sinks,
            first_positions=_first_positions(query, key) if causal else None,
            heads_first=True,
        )
    except (TypeError, ValueError) as error:
        raise_renamed(error, _NAMES)
    return out


def attend_heads_first(*arguments: Any) -> Any:
    """As `compute`, and also under torch.compile, tracers and autograd."""
    torch = sys.modules.get("torch")
    # An operator would cost a small call several times its own time.
    if torch is not None and (
        torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack()
    ):
        from tilewise import _torch

        if isinstance(arguments[0], torch.Tensor):
            return _torch.attention(*arguments)
    return without_gradient(compute(*arguments), *arguments[:5])
