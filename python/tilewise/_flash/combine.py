"""FlashAttention-3's function that merges partial results."""

from typing import Any

from tilewise import _native
from tilewise._core.arguments import raise_renamed
from tilewise._core.arrays import Array, dtype_for, empty, is_on_gpu, shape_of, without_gradient

# More than a launch's arguments hold would be listed in host memory, and the call would wait.
_MAX_PARTS_ON_GPU = 16


def flash_attn_combine(
    out_partial: Array, lse_partial: Array, out: Array | None = None, out_dtype: Any = None
) -> tuple[Any, Any]:
    """Merges attention over separate sets of keys, as FlashAttention-3's function of this name.

    Args:
        out_partial: (parts, batch, queries, heads, value size).
        lse_partial: (parts, batch, queries, heads), in float32. An infinite entry marks an empty part.
        out: Receives the output.
        out_dtype: The output's type; by default that of `out`, or else of `out_partial`.

    Returns:
        The output, (batch, queries, heads, value size), and the log-sum-exp, (batch, queries, heads).
    """
    shape = shape_of("out_partial", out_partial, ("parts", "batch", "queries", "heads", "value size"))
    if shape_of("lse_partial", lse_partial) != shape[:-1]:
        raise ValueError(
            f"lse_partial: its shape is {tuple(lse_partial.shape)} but must be {tuple(shape[:-1])}"
        )
    names = {"partial_outs": "out_partial", "partial_lses": "lse_partial"}
    if out is None:
        names["out"] = "out_partial" if out_dtype is None else "out_dtype"
        try:
            out = empty(out_partial, shape[1:], out_partial.dtype if out_dtype is None else out_dtype)
        except TypeError:
            raise TypeError(
                f"out_dtype: {out_dtype!r} is not a type for an array of out_partial's kind"
            ) from None
    elif shape_of("out", out) != shape[1:]:
        raise ValueError(f"out: its shape is {tuple(out.shape)} but must be {tuple(shape[1:])}")
    elif out_dtype is not None and out.dtype != out_dtype:
        raise TypeError(f"out: its type is {out.dtype}, but out_dtype is {out_dtype}")
    batch, queries, heads = shape[1:-1]
    lse = empty(out_partial, (batch, heads, queries), dtype_for(out_partial, "float32"))
    try:
        _merge(out_partial, lse_partial, out, lse)
    except (TypeError, ValueError) as error:
        raise_renamed(error, names)
    return without_gradient(out, out_partial, lse_partial), lse.swapaxes(1, 2)


def _merge(out_partial: Any, lse_partial: Any, out: Any, lse: Any) -> None:
    outs, lses = list(out_partial), list(lse_partial.swapaxes(2, 3))
    limit = _MAX_PARTS_ON_GPU
    while len(outs) > limit and is_on_gpu(out_partial):
        outs.append(empty(lse, out.shape, lse.dtype))
        lses.append(empty(lse, lse.shape, lse.dtype))
        _native.merge(outs[:limit], lses[:limit], outs[-1], lses[-1])
        del outs[:limit], lses[:limit]
    _native.merge(outs, lses, out, lse)
